"""What holds for the kernels that read cells, whatever the bytes."""

import numpy as np

from mpips._kernels.readers import cells as kernel
from mpips._kernels.readers.cells import GOOD, LOST, Cells
from mpips._kernels.readers.coder import Coded, Coder


def check_cells(data):
    """Read the lines of ``data`` as cells in every way; its first bytes choose a spelling."""
    text = np.frombuffer(data, np.uint8).copy()
    ends = np.append(np.flatnonzero(text == ord("\n")), len(text)).astype(np.int32)
    cells = Cells(np.append(np.int32(0), ends[:-1] + 1), ends, text)
    folds, digits, decimals, mark = (data + bytes(4))[:4]
    thousands = ("", ",", ".", "?")[mark % 4]
    spelling = folds % 64, digits % 64, decimals % 64, thousands
    keys, marks, _ = cells.keys(b"x=", spelling)
    names = cells.joined(b"x=", spelling)
    assert np.array_equal(names.hash(), keys)
    assert (names.ends - names.starts)[marks == LOST].tolist() == [2] * int((marks == LOST).sum())
    cells.keys(b"", (kernel.TRIM | kernel.OWN_KEY, 0, 0, ""))
    assert len(cells.shapes(thousands)) == len(cells)
    for values, states in (
        cells.numbers(thousands),
        cells.read("time", "?"),
        cells.read("duration", ""),
    ):
        assert np.array_equal(np.isnan(values), states != GOOD)
    seconds = cells.read("duration", "")[0]
    again = kernel.duration_cells(seconds).read("duration", "")[0]
    small = np.abs(seconds) < 1e9
    assert np.allclose(again[small], seconds[small], rtol=0, atol=1e-5)
    coder, codes = Coder(3), np.empty((len(cells), 9), np.uint64)
    for kind in ("number", "time", "duration"):
        coder.add(b"x=", spelling, kind, "?", True, 0, (0.0, 1.0), (0, 1, -1, 1), [(0, 3600, 24)])
    assert np.array_equal(Coded(coder, [cells] * 3, thousands, codes).row_names(2).hash(), keys)
    offsets, items = cells.split(data[4:6] or b"|")
    assert offsets[-1] == len(items)
    assert (items.ends > items.starts).all()
