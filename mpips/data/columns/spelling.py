"""Learning how a column writes its ids.

Programs respell values: 01007 becomes 1007, true becomes 1, and NA an empty cell. Each such change
is undone, unless that would merge two ids of the training data.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.readers import cells as kernel
from mpips._kernels.readers.cells import (
    GOOD,
    INVALID,
    NO_VALUE,
    NUMERAL,
    PADDED,
    TRAILING_ZERO,
    TRUTH_WORD,
)
from mpips.data.columns.ids import Spelling
from mpips.data.columns.sample import SampledColumn

_TRIMMED = kernel.TRIM, 0, 0, ""
_AS_DIGITS = kernel.TRIM | kernel.POINT_ZERO | kernel.TRUTH | kernel.MISSING, 0, 0, ""
_FLAG_KEYS = kernel.integer_cells(np.arange(2)).hash()
_GROUPED = re.compile(rb"(\n *([1-9]\d{0,2}(,\d{3})*|0|) *)*+")


def needs_all_rows(column: SampledColumn, is_declared: bool) -> bool:
    """Say whether the sample suggests a rule for zeros that only all rows can confirm."""
    if column.is_whole or not (shapes := column.written_shapes()):
        return False
    zeros = PADDED | TRAILING_ZERO * is_declared
    has_words = not all(shape & (NUMERAL | NO_VALUE) for shape in shapes)
    return not has_words and any(shape & zeros for shape in shapes)


def spelling_of_numbers(column: SampledColumn) -> Spelling:
    """Return the spelling of the own keys of a column of whole numbers."""
    return _with_zeros(kernel.AMOUNT, [column])


def spelling_of_ids(columns: Sequence[SampledColumn]) -> Spelling:
    """Return the spelling of the ids in some columns that share them."""
    shapes = set().union(*(column.distinct_shapes() for column in columns))

    def hashes(of_gaps: bool, rules: Any) -> NDArray[np.uint64]:
        chosen = [it.cells().take((it.shapes() == NO_VALUE) == of_gaps) for it in columns]
        return kernel.concatenate(chosen).hash(b"", rules)

    # Beside empty cells, NA is a value of its own: Namibia, say.
    folds = 0 if NO_VALUE in shapes and np.ptp(hashes(True, _TRIMMED)) else kernel.MISSING
    if all(shape & (NUMERAL | NO_VALUE | TRUTH_WORD) for shape in shapes):
        folds |= kernel.TRUTH * bool(np.isin(hashes(False, _AS_DIGITS), _FLAG_KEYS).all())
    elif all(map(_has_grouped_numbers, columns)):
        return _with_zeros(kernel.AMOUNT, columns)
    for clock in filter(columns[0].may_be, ("time", "duration")):
        states = np.concatenate([column.read(clock)[1] for column in columns])
        if GOOD in states and INVALID not in states:
            return Spelling(kernel.TRIM | folds, clock=clock)
    return _with_zeros(folds, columns)


def _has_grouped_numbers(column: SampledColumn) -> bool:
    """Say whether ids are whole numbers as a spreadsheet shows them, such as 137 and 1,137."""
    if not column.may_be("number") or any(it.thousands != "," for it in column.pieces):
        return False
    return bool(_GROUPED.fullmatch(column.cells().joined(b"\n").text.tobytes()))


def _with_zeros(folds: int, columns: Sequence[SampledColumn]) -> Spelling:
    """Numbers are written as the column writes them, if all of its rows follow one rule."""
    folds |= kernel.TRIM | kernel.POINT_ZERO
    shapes = [column.all_shapes or column.written_shapes() for column in columns]
    numerals = {shape for shape in set().union(*shapes) if shape & NUMERAL}
    is_sure = all(it.is_whole or it.all_shapes or not it.written_shapes() for it in columns)
    widths = {shape & 0xFF for shape in numerals if shape & PADDED}
    digits = max(widths, default=1)
    is_regular = len(widths) < 2 and all(shape & 0xFF >= digits for shape in numerals)
    decimals = 0
    if not folds & kernel.AMOUNT and any(shape & TRAILING_ZERO for shape in numerals):
        decimals, *others = {shape >> 8 & 0xFF for shape in numerals}
        if others or not is_sure:
            return Spelling(folds & ~kernel.POINT_ZERO, needs_text=True)
    if is_sure and is_regular:
        return Spelling(folds, digits, decimals)
    return Spelling(folds, needs_text=bool(widths))
