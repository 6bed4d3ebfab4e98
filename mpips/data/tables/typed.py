"""Parts of a table whose columns have types: a Parquet file, and a table in memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from mpips.data.files.counts import Tally
from mpips.data.files.file import File
from mpips.data.tables.arrow import is_text, pa, whole, without_views
from mpips.data.tables.inputs import MemoryTable
from mpips.data.tables.records import OFFSET, ROW, Indices, Marks, Part, Places, Records, Stretch
from mpips.errors import InputError

# Checkpoints depend on the first. Each stretch has its own copy of a column's dictionary.
FEWEST_ROWS, _MOST_ROWS, _MOST_CELLS = 1 << 14, 1 << 16, 1 << 22
_BUFFER_BYTES = 1 << 18


class TypedPart(Part):
    """The offset of a mark is the number of a group of rows."""

    def __init__(self, file: File, schema: Any, starts: Any) -> None:
        super().__init__(file, schema.names)
        self.types, self.rows = schema.types, int(starts[-1])
        self.marks = np.column_stack([np.arange(len(starts)), starts, starts])

    def count(self, begin: int, end: int) -> tuple[Marks, int]:
        return self.marks[1:], end

    def stretches(self, places: Places, mark: Sequence[int], rows: int) -> Iterator[Stretch]:
        own, first = self._stored(places), mark[ROW]
        step = min(max(rows, FEWEST_ROWS), _MOST_ROWS, _MOST_CELLS // max(len(own), 1) or 1)
        for batch in self._batches(list(own.values()), mark, step):
            yield self._stretch(places, list(own), batch, first)
            first += len(batch)

    def _batches(self, places: list[int], mark: Sequence[int], step: int) -> Iterator[Any]:
        raise NotImplementedError

    def _stretch(self, places: Places, names: list[Any], batch: Any, first: int) -> Stretch:
        def load(chosen: Indices, tally: Tally) -> Records:
            low, high = (chosen[0], chosen[-1] + 1) if len(chosen) else (0, 0)
            arrays = (without_views(whole(it)) for it in batch.slice(low, high - low).columns)
            columns = dict(zip(names, arrays, strict=True))
            records = Records(self, np.arange(low, high), (first + 1).__add__, tally, columns)
            return self._with_partitions(records.take(chosen - low), places)

        return Stretch(len(batch), load)


class MemoryPart(TypedPart):
    def __init__(self, data: MemoryTable) -> None:
        self._table, starts = data.table, [*range(0, len(data), FEWEST_ROWS), len(data)]
        super().__init__(data.find()[0], data.table.schema, starts)

    def _batches(self, places: list[int], mark: Sequence[int], step: int) -> Iterator[Any]:
        table = self._table.select(places)
        for first in range(mark[ROW], self.rows, step):
            yield table.slice(first, min(step, self.rows - first))


class ParquetPart(TypedPart):
    def __init__(self, file: File) -> None:
        with _opened(file) as reader:
            self._metadata, self._schema = reader.metadata, reader.schema_arrow
            self._leaves = [path[0] for path in reader.column_paths]  # a nested column has several
            groups = map(self._metadata.row_group, range(reader.num_row_groups))
            super().__init__(file, self._schema, np.cumsum([0, *(it.num_rows for it in groups)]))

    def _batches(self, places: list[int], mark: Sequence[int], step: int) -> Iterator[Any]:
        fields = list(map(self._schema.field, places))
        types = {field.name: field.type for field in fields}
        leaves = [leaf for leaf, name in enumerate(self._leaves) if name in types]
        texts = [leaf for leaf in leaves if is_text(types[self._leaves[leaf]])]
        options = {"buffer_size": _BUFFER_BYTES, "pre_buffer": False, "metadata": self._metadata}
        coded = [leaf for leaf in texts if self.rows and self._is_repetitive(leaf, step)]
        with _opened(self.file, read_dictionary=coded, **options) as reader:
            for group in range(mark[OFFSET], reader.num_row_groups):
                for batch in reader.iter_batches(step, [group], leaves, use_threads=False):
                    order = {name: at for at, name in enumerate(batch.schema.names)}
                    yield batch.select([order[field.name] for field in fields])

    def _is_repetitive(self, leaf: int, step: int) -> bool:
        """Say whether a column's dictionary is sooner hashed than ``step`` of its cells."""
        group = self._metadata.row_group(self.marks[:, ROW].searchsorted(0, "right") - 1)
        column = group.column(leaf)
        dictionary_start = column.dictionary_page_offset or column.data_page_offset
        if step <= FEWEST_ROWS and column.data_page_offset - dictionary_start > 4 * step:
            return False  # a short stretch would have fewer rows than values
        return column.total_uncompressed_size < 4 * group.num_rows


@contextmanager
def _opened(file: File, **options: Any) -> Iterator[Any]:
    # pyarrow.parquet exports this class, but also loads the clients of all remote file systems.
    from pyarrow._parquet import ParquetReader

    try:
        with pa.OSFile(file.path) as stored:
            reader = ParquetReader()
            # In nanoseconds, Spark's times would wrap round outside the years 1677 to 2262.
            reader.open(stored, coerce_int96_timestamp_unit="us", **options)
            yield reader
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError(f"cannot read {file.path} as a Parquet table: {error}") from None
