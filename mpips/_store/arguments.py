"""Checks on what users pass to a table or an array, live or saved."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mpips._kernels.store.aggregate import add_rows, all_finite, gather, sum_by_key
from mpips._kernels.transport.slicing import first_outside
from mpips._store.array_spec import ArraySpec
from mpips._store.spec import Spec
from mpips._store.steps import Rows, Sources
from mpips._store.table_spec import FLOAT16_MAX, TableSpec
from mpips.errors import InputError
from mpips.keys import Keys


def stray_key(spec: TableSpec, keys: Keys) -> int | None:
    """Return the first of flat ``keys`` that is outside the table's key range, if any is."""
    if (bounds := spec.key_range) is None:
        return None
    index = first_outside(keys, bounds.begin, bounds.end - 1)
    return None if index < 0 else int(keys[index])


def require_inside(spec: TableSpec, keys: Keys) -> None:
    if (key := stray_key(spec, keys)) is not None:
        raise InputError(
            f"{spec}: key {key} is outside its key range {spec.key_range}; "
            "widen key_range (--key-start, --key-end), or leave it out"
        )


def cast(spec: Spec, values: ArrayLike, what: str = "values") -> Rows:
    """Return ``values`` C-ordered in the dtype of ``spec``; integers must fit exactly."""
    array = np.asarray(values, order="C")
    if array.dtype == spec.dtype:
        return array
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{spec}: {what} must be real numbers, not {array.dtype}")
    with np.errstate(over="ignore", invalid="ignore"):
        converted = array.astype(spec.dtype)
        if spec.dtype.kind == "i" and (changed := converted != array).any():
            raise ValueError(
                f"{spec} holds {spec.dtype}, which {array[changed][0]} in {what} is not; "
                "round it, or declare another dtype"
            )
    return converted


def checked_out(spec: Spec, out: Rows | None, shape: tuple[int, ...]) -> Rows:
    """Return ``out``, or a C-ordered array to fill first if it is not one."""
    if out is None:
        return np.empty(shape, spec.dtype)
    if not (isinstance(out, np.ndarray) and out.shape == shape and out.dtype == spec.dtype):
        found = f"{out.dtype} {out.shape}" if isinstance(out, np.ndarray) else type(out).__name__
        raise ValueError(f"{spec}: out must be a {spec.dtype} array of shape {shape}, not {found}")
    if not out.flags.writeable:
        raise ValueError(f"{spec}: out is read-only; pass a copy")
    return out if out.flags.c_contiguous else np.empty(shape, spec.dtype)


def delivered(rows: Rows, out: Rows | None) -> Rows:
    """Return the result of a read into what ``checked_out`` gave."""
    if out is None or out is rows:
        return rows
    out[...] = rows
    return out


def default_row(spec: TableSpec, default: ArrayLike) -> Rows:
    row = cast(spec, default, "default")
    if row.shape not in ((), (1,), (spec.dim,)):
        raise ValueError(f"{spec}: default must be a number or a row of {spec.dim}")
    return np.full(spec.dim, row, spec.dtype)


def rows_for(
    spec: TableSpec, shape: tuple[int, ...], values: ArrayLike, width: int, what: str
) -> Rows:
    """Return ``values`` as a matrix with a row for each key of an array of ``shape``."""
    rows = cast(spec, values)
    if not (
        rows.shape == (*shape, width)
        or (width == 1 and rows.shape == shape)
        or (rows.size == 0 and 0 in shape)
    ):
        raise ValueError(
            f"{spec}: {what} has shape {rows.shape}, but keys of shape {shape} "
            f"need a row each: {(*shape, width)}"
        )
    return rows.reshape(-1, width)


def checked_values(spec: ArraySpec, values: ArrayLike, width: int, what: str) -> Rows:
    """Return ``values`` as finite numbers of the array's dtype, ``width`` for each element."""
    array = cast(spec, values)
    shape = spec.shape if width == 1 else (*spec.shape, width)
    if array.shape != shape:
        raise ValueError(f"{spec}: {what} has shape {array.shape}; it must be {shape}")
    if not all_finite(array):
        index = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
        raise ValueError(
            f"{spec}: {what} is {array[index]} at index {index}, not a finite {spec.dtype}; "
            "check the input, or lower the learning rate if training diverges"
        )
    return array


def summed(spec: TableSpec, keys: Keys, values: Rows) -> tuple[Keys, Sources, Rows | None]:
    """Return ``sum_by_key`` of finite rows, refusing a sum that overflows."""
    try:
        distinct, sources, sums = sum_by_key(keys, values)
    except OverflowError as error:
        raise overflowed(spec, error) from None
    if sums is not None and not all_finite(sums):
        require_finite(spec, distinct, gather(values, sources, sums), "the summed push")
    return distinct, sources, sums


def add_by_number(
    spec: TableSpec, keys: Keys, rows: Rows, numbers: NDArray[np.uint32], sums: Rows
) -> None:
    """Add ``rows`` to ``sums``, which has one for each of ``keys``, refusing an overflow."""
    try:
        add_rows(rows, numbers, sums)
    except OverflowError as error:
        raise overflowed(spec, keys[error.args[0]]) from None


def overflowed(spec: TableSpec, key: object) -> OverflowError:
    return OverflowError(f"{spec}: the sum for key {key} overflows; use a wider dtype")


def require_finite(spec: TableSpec, keys: Keys, rows: Rows, what: str) -> None:
    """Raise if ``rows`` holds a NaN or an infinity."""
    if not all_finite(rows):
        row, column = np.argwhere(~np.isfinite(rows))[0]
        raise ValueError(
            f"{spec}: {what} for key {keys[row]} is {rows[row, column]}, not a finite "
            f"{spec.dtype}; check the input, or lower the learning rate if training diverges"
        )


def require_storable(spec: TableSpec, keys: Keys, rows: Rows, what: str) -> None:
    """Raise if the table keeps float16, and finite ``rows`` do not fit that."""
    if spec.storage and rows.size and max(rows.max(), -rows.min()) > FLOAT16_MAX:
        row, column = np.argwhere(np.abs(rows) > FLOAT16_MAX)[0]
        raise ValueError(
            f"{spec}: {what} for key {keys[row]} is {rows[row, column]}, past the {FLOAT16_MAX} "
            "that float16 holds; check the input, or leave storage out"
        )
