"""What holds for the kernels that split text into lines, rows and cells, whatever the bytes."""

import re

import numpy as np

from mpips._kernels.readers import text as kernels
from mpips._kernels.readers.delimited import Splitter

_CELL = rb' *"((?:[^"]|"")*+)" *(?=[,\n])|(?! *")([^,\n]*)'


def check_splitter(data):
    """The first byte chooses the options. Under the plainest, the cells must match a pattern's."""
    # An array has no spare byte at its end, as bytes have, to hide an overrun.
    text, bits = np.frombuffer(data + b"\n", np.uint8).copy(), (data or b"\0")[0]
    width = 1 + bits % 4
    options = {"quoting": bits & 4, "stray_quotes": bits & 8, "loose": bits & 16}
    odd = Splitter(b",\t "[bits % 3], width, data[:3], empty_rows=bits & 32, **options)
    rows = odd.find_rows(text, bits & 64, bits & 128)[0]
    cut, starts, ends, _ = odd.cut(text, rows, np.arange(width))
    assert ((starts >= 0) & (starts <= ends) & (ends <= len(cut))).all()

    plain = Splitter(
        ord(","), width, b"", quoting=True, stray_quotes=False, empty_rows=True, loose=False
    )
    rows = plain.find_rows(text, True)[0]
    cut, starts, ends, faults = plain.cut(text, rows, np.arange(width))
    assert text.tobytes() == data + b"\n"
    for row, (start, end, *_) in enumerate(rows):
        cells = _cells(text[start:end].tobytes())
        assert faults[row] == (-1 if cells is None else len(cells) * (len(cells) != width))
        spans = zip(starts[:, row], ends[:, row], strict=True)
        assert faults[row] or [cut[first:last].tobytes() for first, last in spans] == cells

    tidy = kernels.with_line_feeds(text)
    assert kernels.is_plain(text) == (data.isascii() and b"\r" not in data)
    assert kernels.squeeze_blanks(text).count(b"\n") == kernels.count_newlines(text)
    shares = (kernels.deal(tidy.count(b"\n"), part, 2, bits) for part in (0, 1))
    assert sum(len(kernels.take_lines(tidy, share)) for share in shares) == len(tidy)


def _cells(row):
    cells, at = [], 0
    while at < len(row):
        if not (found := re.compile(_CELL).match(row, at)):
            return None
        cells.append(found[2] if found[1] is None else found[1].replace(b'""', b'"'))
        at = found.end() + 1
    return cells
