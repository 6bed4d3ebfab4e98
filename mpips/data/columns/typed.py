"""Arrow's typed values as the text, or the numbers, that a file of text would give."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.readers.cells import Cells, concatenate, duration_cells, integer_cells
from mpips.data.tables.arrow import (
    array_of,
    bits_of,
    cells_from,
    is_number,
    is_text,
    nulls_of,
    pa,
    text_cells,
    values_of,
)
from mpips.errors import InputError

_TRUTH_VALUES = cells_from(["False", "True"])
_TICKS_IN_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)


def kind_of(kind: Any) -> str:
    """Return "number", "time", "duration", "list", "text" or "other"; "" if it has no values."""
    if is_number(kind):
        return "number"
    if pa.types.is_dictionary(kind):
        return kind_of(kind.value_type)
    if pa.types.is_null(kind) or pa.types.is_boolean(kind):
        return "other"
    if isinstance(kind, pa.BaseExtensionType):
        return "text" if is_text(kind.storage_type) or _is_of_pandas(kind) else ""
    if pa.types.is_nested(kind):
        is_list = "list" in str(kind).partition("<")[0]
        return "list" if is_list and kind_of(kind.value_type) not in ("list", "") else ""
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return "time"
    if pa.types.is_duration(kind) or pa.types.is_time(kind):
        return "duration"
    return "" if pa.types.is_interval(kind) else "text"


def coded_cells(array: Any) -> tuple[Cells, NDArray[np.int32] | None]:
    """Return a column's values as text, and which of them each row has, unless it has its own.

    A null is an empty cell.
    """
    if isinstance(array, Cells):
        return array, None
    if kind_of(array.type) in ("list", ""):
        raise InputError(f"a value of the type {array.type} is no number, time or text")
    if pa.types.is_boolean(array.type):
        return _with_nulls(_TRUTH_VALUES, bits_of(array, 1).astype(np.int32), array)
    if not pa.types.is_dictionary(array.type):
        return _cells(array), None
    cells, inner = coded_cells(array.dictionary)
    indices = values_of(array.indices).astype(np.int32, copy=False)
    return _with_nulls(cells if inner is None else cells.take(inner), indices, array.indices)


def floats_of(array: Any) -> NDArray[np.float64] | None:
    """Return integers and floats, and times and durations in seconds, with NaN for a null."""
    kind = array.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        values = values_of(array).astype(np.float64)
    elif pa.types.is_date32(kind):
        values = values_of(array) * 86400.0
    elif pa.types.is_temporal(kind):
        ticks = _TICKS_IN_A_SECOND[getattr(kind, "unit", "ms")]
        finer = max(ticks // 10**6, 1)  # text too is read to the microsecond
        values = values_of(array) // finer / (ticks // finer)
    else:
        return None
    if array.null_count:
        values[nulls_of(array)] = np.nan
    return values


def rounded_floats(array: Any) -> NDArray[np.bool_]:
    """Mark the floats that have the size of an id, and too few bits to tell it from the next."""
    kind = None if isinstance(array, Cells) else getattr(array.type, "value_type", array.type)
    if kind is None or not pa.types.is_floating(kind):
        return np.zeros(len(array), np.bool_)
    values = values_of(array := array if array.type == kind else array.cast(kind))
    sizes, least = np.abs(values, dtype=np.float64), 2.0 ** (np.finfo(values.dtype).nmant + 1)
    return (sizes >= least) & (sizes <= 2.0**64) & ~nulls_of(array)


def time_cells(seconds: NDArray[np.float64]) -> Cells:
    """Return cells such as 2024-01-31 and 2024-01-31 08:30:00, which are empty for NaN."""
    days, rest = np.divmod(np.nan_to_num(seconds), 86400)
    dates = text_cells(array_of(days.astype(np.int32)).view(pa.date32()).cast(pa.string()))
    cells = duration_cells(rest).joined(b" ", before=dates)
    ends = np.where(rest == 0, cells.starts + (dates.ends - dates.starts), cells.ends)
    return Cells(cells.starts, np.where(np.isnan(seconds), cells.starts, ends), cells.text)


def _is_of_pandas(kind: Any) -> bool:
    return getattr(kind, "extension_name", "") in ("pandas.period", "pandas.interval")


def _cells(array: Any) -> Cells:
    if _is_of_pandas(array.type):  # as in the CSV file that pandas would write
        texts = array.to_pandas().astype(str).fillna("").tolist()
        return blanked(cells_from(texts), nulls_of(array))
    array = getattr(array, "storage", array)
    kind = array.type
    if pa.types.is_integer(kind):
        wide = np.uint64 if kind == pa.uint64() else np.int64
        cells = integer_cells(values_of(array).astype(wide, copy=False))  # type: ignore[arg-type]
    elif pa.types.is_floating(kind):
        cells = _float_cells(array)
    elif (seconds := floats_of(array)) is not None:
        return time_cells(seconds) if kind_of(kind) == "time" else duration_cells(seconds)
    else:
        cells = text_cells(array if is_text(kind) else array.cast(pa.string()))
        return _with_uuids(cells) if "binary" in str(kind) else cells
    return blanked(cells, nulls_of(array)) if array.null_count else cells


def _float_cells(array: Any) -> Cells:
    """A whole number has no decimals and no exponent, and NaN is an empty cell."""
    values = values_of(array)
    is_whole = (np.abs(values, dtype=np.float64) < 2.0**63) & (np.trunc(values) == values)
    cells = integer_cells(np.where(is_whole, values, 0).astype(np.int64))
    if len(others := np.flatnonzero(~is_whole & ~np.isnan(values))):
        floats = values[others].astype(np.promote_types(values.dtype, np.float32))
        places = np.arange(len(values))
        places[others] = len(values) + np.arange(len(others))
        cells = concatenate([cells, text_cells(array_of(floats).cast(pa.string()))]).take(places)
    return blanked(cells, np.isnan(values))


def _with_uuids(cells: Cells) -> Cells:
    """Write a column of UUIDs as text. pandas and Polars leave them as 16 bytes with no type."""
    sizes = cells.ends - cells.starts
    if (sizes & ~16).any() or not ((stored := cells.joined().text) - ord(" ") > 94).any():
        return cells
    digits = _HEX_DIGITS[np.column_stack([stored >> 4, stored & 15])].reshape(-1, 32)
    text = np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1).ravel()
    ends = np.cumsum(sizes // 16 * 36, dtype=np.int32)
    return Cells(ends - sizes // 16 * 36, ends, text)


def blanked(cells: Cells, blank: NDArray[np.bool_]) -> Cells:
    return Cells(cells.starts, np.where(blank, cells.starts, cells.ends), cells.text)


def _with_nulls(
    cells: Cells, indices: NDArray[np.int32], array: Any
) -> tuple[Cells, NDArray[np.int32]]:
    if array.null_count:
        indices = np.where(nulls_of(array), np.int32(len(cells)), indices)
        zero = np.int32(0)
        cells = Cells(np.append(cells.starts, zero), np.append(cells.ends, zero), cells.text)
    return cells, indices
