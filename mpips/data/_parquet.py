"""Parquet rating tables as blocks of text, so that they are shared out and checked as text is."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mpips.data._files import File
from mpips.data._table_shape import choose_columns
from mpips.data._text import Block
from mpips.errors import InputError

# A row stands for this many bytes of a range. Checkpoints depend on both numbers.
ROW_BYTES = 16
_BLOCK_ROWS = 16384


def parquet_size(file: File) -> int:
    with _open(file) as parquet:
        return parquet.metadata.num_rows * ROW_BYTES


def parquet_blocks(file: File, begin: int, end: int, rated: bool) -> Iterator[Block]:
    """Yield the rows in a range as comma-separated user, item and rating."""
    import pyarrow as pa
    from pyarrow import csv

    first, stop = -(-begin // ROW_BYTES), -(-end // ROW_BYTES)
    with _open(file) as parquet:
        names, total = parquet.schema_arrow.names, parquet.metadata.num_rows
        wanted = [names[index] for index in choose_columns(names, rated)]
        for row, batch in _batches(parquet, wanted, first, stop):
            columns = [batch[name] for name in wanted] + [pa.nulls(len(batch))] * (not rated)
            text = pa.BufferOutputStream()
            rows = pa.record_batch(columns, names=["user", "item", "rating"])
            csv.write_csv(rows, text, csv.WriteOptions(include_header=False))
            after = row + len(batch)
            span = row * ROW_BYTES, after * ROW_BYTES
            yield Block(file, text.getvalue().to_pybytes(), *span, row, file.size * after // total)


def _batches(parquet: Any, names: list[str], first: int, stop: int) -> Iterator[tuple[int, Any]]:
    """Yield the rows from ``first`` up to ``stop``, each batch with the index of its first."""
    row = 0
    for group in range(parquet.num_row_groups):
        after = row + parquet.metadata.row_group(group).num_rows
        if after > first and row < stop:
            for batch in parquet.iter_batches(_BLOCK_ROWS, [group], names, use_threads=False):
                start = max(first, row)
                if start < min(stop, row + len(batch)):
                    yield start, batch.slice(start - row, min(stop - start, len(batch)))
                row += len(batch)
        row = after


@contextmanager
def _open(file: File) -> Iterator[Any]:
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(file.path) as parquet:
            yield parquet
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"cannot read {file.path} as a Parquet rating table: {error}") from None
