"""Reading input in order."""

import operator
from collections.abc import Iterator
from typing import Any

from mpips._checks import share
from mpips.data._sources import ByteSource, RowSource, open_source
from mpips.data._subsets import Subset, as_subset
from mpips.data.columns.batch import join_rows
from mpips.data.columns.hashing import NameKeys
from mpips.data.files.counts import RowCounts
from mpips.data.tables.inputs import as_input
from mpips.errors import InputError


def read(
    paths: Any,
    *,
    format: Any = None,
    batch_size: int = 1024,
    part: tuple[int, int] | None = None,
    skip_bad_lines: bool = False,
    subset: Subset | None = None,
    name_keys: NameKeys | None = None,
    exact: bool = False,
    separator: str | None = None,
    header: bool | None = None,
    encoding: str | None = None,
) -> "Reader":
    """Return an iterator over the batches of files, folders and globs, or of a table in memory.

    Each is a ``Batch`` (a list of strings for ``format="lines"``) of ``batch_size`` rows, but
    for the last. ``part=(i, n)`` reads only share ``i``; the ``n`` shares, end to end, are the
    whole input. A bad line is an ``InputError`` that names it, unless ``skip_bad_lines`` is set:
    then the iterator has it in its ``counts``.

    ``subset=(0, 0.1)`` reads a random tenth of the rows, always the same, and ``(0.1, 1)`` reads
    the rest. ``name_keys=ps.name_keys`` keeps the names of a table's keys, and of text ids. With
    ``exact``, a value of 2^24 or more in a LIBSVM file or a matrix, such as a Unix time, is
    followed by a second entry of its key, with what float32 has rounded away. The last three
    options are those of ``Files``.
    """
    check_batch_size(batch_size)
    index, count = share(part)
    data = as_input(paths, separator, header, encoding)
    options = format, skip_bad_lines, as_subset(subset), name_keys
    _, source = open_source(data, *options, exact=exact)
    return Reader(source, source.in_order(index, count), batch_size)


def check_batch_size(batch_size: int) -> None:
    if operator.index(batch_size) < 1:
        raise InputError(f"the batch size is {batch_size}; give 1 or more")


class Reader(Iterator[Any]):
    """An iterator over batches. Its ``counts`` and ``dialect`` are as those of a ``Dataset``."""

    def __init__(self, source: ByteSource | RowSource, rows: Iterator[Any], size: int) -> None:
        self._source, self._read = source, 0
        # With no reference back to this object, a reader that is dropped closes its file at once.
        self._batches = _in_batches(rows, size)

    def __next__(self) -> Any:
        batch = next(self._batches)
        self._read += len(batch)
        return batch

    @property
    def counts(self) -> RowCounts:
        return RowCounts(self._read, self._source.tally.passed_over, self._source.tally.skipped)

    @property
    def skipped_lines(self) -> int:
        return self._source.tally.skipped

    @property
    def dialect(self) -> str | None:
        return self._source.dialect


def _in_batches(pieces: Iterator[Any], batch_size: int) -> Iterator[Any]:
    parts: list[Any] = []
    missing = batch_size
    for rows in pieces:
        start, count = 0, len(rows)
        while (stop := start + missing) <= count:
            yield join_rows([*parts, rows[start:stop]])
            parts, start, missing = [], stop, batch_size
        if start < count:
            parts.append(rows[start:])
            missing -= count - start
    if parts:
        yield join_rows(parts)
