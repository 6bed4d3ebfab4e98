"""Parts of a table whose columns have types: a Parquet file, and a table in memory."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips.data.files.counts import Tally
from mpips.data.files.file import File
from mpips.data.tables.arrow import array_of, is_text, pa, whole, without_views
from mpips.data.tables.inputs import MemoryTable
from mpips.data.tables.records import Part, Places, Records, Stretch
from mpips.errors import InputError

_FEWEST_ROWS, _MOST_ROWS, _MOST_CELLS = 1 << 12, 1 << 16, 1 << 22
_BUFFER_BYTES = 1 << 18


class TypedPart(Part):
    rows: int

    def _stretch(self, places: Places, arrays: dict[Any, Any], entry: int, count: int) -> Stretch:
        def load(chosen: NDArray[np.int64], first: int, tally: Tally) -> Records:
            if len(chosen) == count:
                cut = arrays
            elif len(chosen) and chosen[-1] - chosen[0] == len(chosen) - 1:
                cut = {name: it.slice(chosen[0], len(chosen)) for name, it in arrays.items()}
            else:
                indices = array_of(chosen)
                cut = {name: it.take(indices) for name, it in arrays.items()}
            cut = cut | self._partition_cells(places, len(chosen))
            return Records(self, chosen + first, lambda row: row - first + entry + 1, tally, cut)

        return Stretch(count, load)


class MemoryPart(TypedPart):
    def __init__(self, data: MemoryTable) -> None:
        super().__init__(data.file, data.table.column_names)
        self._table, self.rows, self.types = data.table, len(data), data.table.schema.types

    def entry(self, row: int) -> int:
        return row

    def stretches(self, places: Places, entry: int, rows: int) -> Iterator[Stretch]:
        step = _step(rows, len(places))
        columns = {name: self._table.column(place) for name, place in places.items()}
        for first in range(entry, self.rows, step):
            cut = {
                name: without_views(whole(it.slice(first, step))) for name, it in columns.items()
            }
            yield self._stretch(places, cut, first, min(step, self.rows - first))


class ParquetPart(TypedPart):
    def __init__(self, file: File) -> None:
        with _opened(file) as parquet:
            self._metadata, schema = parquet.metadata, parquet.schema_arrow
        self._stored_names, self.types = schema.names, schema.types
        super().__init__(file, self._stored_names)
        groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
        self._starts = [0, *accumulate(group.num_rows for group in groups)]
        self.rows = self._starts[-1]

    def entry(self, row: int) -> int:
        return self._starts[bisect_right(self._starts, row) - 1]

    def stretches(self, places: Places, entry: int, rows: int) -> Iterator[Stretch]:
        own = {name: self._stored_names[place] for name, place in self._stored(places).items()}
        stored = list(dict.fromkeys(own.values()))
        step, first = _step(rows, len(places)), entry
        options = {"buffer_size": _BUFFER_BYTES, "pre_buffer": False, "metadata": self._metadata}
        with _opened(self.file, read_dictionary=self._repetitive(places), **options) as parquet:
            for group in range(bisect_right(self._starts, entry) - 1, len(self._starts) - 1):
                for batch in parquet.iter_batches(step, [group], stored, use_threads=False):
                    read = dict(zip(batch.schema.names, batch.columns, strict=True))
                    arrays = {name: without_views(read[it]) for name, it in own.items()}
                    yield self._stretch(places, arrays, first, len(batch))
                    first += len(batch)

    def _repetitive(self, places: Places) -> list[str]:
        """Return the text columns that take so few bytes that each value is best hashed once."""
        assert self.types is not None
        texts = [at for at in self._stored(places).values() if is_text(self.types[at])]
        if not self.rows or not texts:
            return []
        group = self._metadata.row_group(bisect_right(self._starts, 0) - 1)
        chunks = map(group.column, range(group.num_columns))
        small = {c.path_in_schema for c in chunks if c.total_uncompressed_size < 4 * c.num_values}
        return [self._stored_names[at] for at in texts if self._stored_names[at] in small]


@contextmanager
def _opened(file: File, **options: Any) -> Iterator[Any]:
    from pyarrow.parquet import ParquetFile

    try:
        # In nanoseconds, Spark's times would wrap round outside the years 1677 to 2262.
        with ParquetFile(file.path, coerce_int96_timestamp_unit="us", **options) as parquet:
            yield parquet
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError(f"cannot read {file.path} as a Parquet table: {error}") from None


def _step(rows: int, columns: int) -> int:
    return min(max(rows, _FEWEST_ROWS), _MOST_ROWS, max(_MOST_CELLS // max(columns, 1), 1))
