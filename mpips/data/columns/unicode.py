"""One spelling for text that looks the same, however it was typed or saved."""

import re
import unicodedata
from collections.abc import Callable

import numpy as np

from mpips._kernels.readers.cells import Cells

END_OF_CELL = 0xFF  # no UTF-8 has this byte
_SPACES = {"\u00a0": " ", "\u202f": " ", "\ufeff": ""}
_PUNCTUATION = dict(zip("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--", strict=True))
_OTHER_WIDTHS = re.compile("[\u3000\uff01-\uffee]+")


def composed(text: str) -> str:
    """Return text with composed accents and plain spaces."""
    return _replaced(unicodedata.normalize("NFC", text), _SPACES)


def plain(text: str) -> str:
    """As ``composed``, and also with plain quotes, dashes, and letters of the usual width."""
    narrow = _OTHER_WIDTHS.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)
    return _replaced(composed(narrow), _PUNCTUATION)


def rewritten(cells: Cells, rewrite: Callable[[str], str]) -> Cells:
    """Return cells after a ``rewrite`` that changes no ASCII text."""
    packed = cells.joined()
    if not 127 < packed.text.max(initial=0) < END_OF_CELL:
        return packed  # nothing to do, or bytes that are not text
    marked = np.insert(packed.text, packed.ends, END_OF_CELL)
    text = rewrite(marked.tobytes().decode(errors="surrogateescape"))
    encoded = np.frombuffer(text.encode(errors="surrogateescape"), np.uint8)
    ends = np.flatnonzero(encoded == END_OF_CELL).astype(np.int32)
    return Cells(np.append(np.int32(0), ends[:-1] + 1), ends, encoded)


def _replaced(text: str, replacements: dict[str, str]) -> str:
    for character, replacement in replacements.items():
        text = text.replace(character, replacement)
    return text
