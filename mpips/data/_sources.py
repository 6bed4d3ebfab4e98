"""Input in a format, as ranges that workers can share out: of its bytes, or of a table's rows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.readers.text import line_starts
from mpips.data._subsets import Subset, in_subset
from mpips.data.columns.hashing import NameKeys
from mpips.data.files.blocks import END, Block, Lane, first_block, read_blocks
from mpips.data.files.counts import Tally
from mpips.data.files.file import File, refuse_pipes
from mpips.data.files.streams import text_size
from mpips.data.files.together import share_out
from mpips.data.formats.detection import as_format, settled
from mpips.data.formats.lines import Libsvm
from mpips.data.tables.delimited import DelimitedPart
from mpips.data.tables.dialect import Dialect, find_dialect
from mpips.data.tables.format import Parser, TableFormat
from mpips.data.tables.inputs import ROW_BYTES, Input, MemoryTable
from mpips.data.tables.records import ROW, Records, Stretch, last_mark
from mpips.data.tables.table import Cursor, RowChoice, Table
from mpips.data.tables.typed import FEWEST_ROWS
from mpips.errors import InputError

# Checkpoints depend on it. Plain input below this size is read from its start alone.
SMALL_INPUT_BYTES = 1 << 20


def open_source(
    data: Input,
    format: Any,
    skip_bad_lines: bool,
    subset: Subset | None,
    name_keys: NameKeys | None,
    ps: Any = None,
    exact: bool = False,
) -> tuple[Any, "ByteSource | RowSource"]:
    """Return the format as given or detected, and the source. Collective, unless ``ps`` is None."""
    needs_a_look = format is None and not isinstance(data, MemoryTable)
    (format,) = share_out(ps if needs_a_look else None, lambda it: settled(data, it), [format])
    prepared = as_format(format or "libsvm").prepare(data, ps, skip_bad_lines)
    if exact and isinstance(data, MemoryTable):
        data = data.exactly()
    elif exact and isinstance(prepared, Libsvm):
        prepared.exact = True
    options = data, prepared, skip_bad_lines, subset, name_keys
    if not isinstance(prepared, TableFormat):
        return format, ByteSource(*options)
    table = Table(data, prepared.hints)
    spans_lines = getattr(table.first_part, "dialect", Dialect()).spans_lines
    kind = ByteSource if prepared.cut_at_lines and not spans_lines else RowSource
    return format, kind(*options, table)


class Source:
    def __init__(
        self,
        data: Input,
        format: Any,
        skip_bad_lines: bool,
        subset: Subset | None,
        name_keys: NameKeys | None,
        table: Any = None,
    ) -> None:
        self.data, self.files, self.format, self.table = data, data.find(), format, table
        self.tally, self._name_keys = Tally(skip_bad_lines), name_keys
        self._subset_by_number = None if format.by_identity else subset
        self._subset_by_identity = subset if format.by_identity else None
        self.encoder = table and format.encoder(table, name_keys)

    @property
    def dialect(self) -> str | None:
        """How the first file is read, if it is delimited text."""
        file, dialect = self.files[0], Dialect()
        if self.table:
            file, dialect = (part := self.table.first_part).file, getattr(part, "dialect", dialect)
        elif hasattr(self.format, "hints") and (head := first_block(file)):
            dialect = find_dialect(head, self.format.hints)
        return f"{file.options.encoding or 'UTF-8'} text, {dialect}" if dialect.names else None

    def encode(self, records: Records) -> Any:
        return self._chosen(self.encoder.encode(records))

    def _chosen(self, rows: Any) -> Any:
        if not (self._subset_by_identity and len(rows)):
            return rows
        chosen = in_subset(self._subset_by_identity, self.format.identities(rows))
        return rows.take(np.flatnonzero(chosen))


class RowSource(Source):
    """A table whose rows are numbered, so that batches do not depend on how it is stored."""

    def cursor(self) -> Cursor:
        return Cursor(self.table, self.encoder.columns, self.tally)

    def keeps(self, also: RowChoice | None = None) -> RowChoice | None:
        """Return what picks the subset's rows, of those that ``also`` picks."""
        if not (subset := self._subset_by_number):
            return also
        return lambda rows: in_subset(subset, rows) & (also(rows) if also else True)

    def in_order(self, index: int, count: int) -> Iterator[Any]:
        """Yield the rows of share ``index`` of ``count``, some at a time."""
        share = self.cursor().read_all(self.keeps())
        if count > 1:
            start, stop = (self.table.count() * edge // count for edge in (index, index + 1))
            share = self.cursor().read(start, stop, self.keeps())
        return map(self.encode, filter(len, share))


@dataclass
class TypedBlock:
    """The ``chosen`` rows of a stretch, where text would be a ``Block``."""

    stretch: Stretch
    chosen: NDArray[np.int64]
    begin: int
    end: int
    stored_end: int

    def count(self) -> int:
        return len(self.chosen)

    def take(self, rows: NDArray[np.int64]) -> "TypedBlock":
        return replace(self, chosen=self.chosen[rows])


class ByteSource(Source):
    """Files that are cut at any line, with no need to count their rows first."""

    def __init__(self, *options: Any) -> None:
        super().__init__(*options)
        self._places = {file: place for place, file in enumerate(self.files)}
        self._size = sum(file.size for file in self.files)
        self._parsers: dict[File, tuple[Parser, int]] = {}  # each with the end of the first block
        for file in () if self.table else (it for it in self.files if not it.is_text):
            kind = "a Parquet table" if file.kind == "parquet" else "a table"
            raise InputError(f"{file.path} is {kind}, not {self.format.name} text")

    def blocks(
        self, file: File, begin: int = 0, end: int = END, lane: Lane | None = None
    ) -> Iterator[Block | TypedBlock]:
        """Yield the subset's rows that start in a range of ``file``."""
        file.check_unchanged()
        if not file.is_text:
            return self._typed_blocks(file, begin, end)
        if self._subset_by_number:
            return self._subset_blocks(self._subset_by_number, file, begin, end, lane or Lane())
        return self._text_blocks(file, begin, end, lane or Lane())

    def parse(self, block: Block | TypedBlock) -> Any:
        if isinstance(block, TypedBlock):
            return self.encode(block.stretch.load(block.chosen, self.tally))
        (parse, _), _ = self._parsers[block.file]
        block = block.checked(self.tally)
        return self._chosen(parse(block)) if block.text else ()

    def in_order(self, index: int, count: int) -> Iterator[Any]:
        """Yield the rows of one of ``count`` equal shares of the stored bytes, some at a time."""
        refuse_pipes(self.files if count > 1 else ())
        ranges = self._ranges(self._size * index // count, self._size * (index + 1) // count)
        return (self.parse(block) for span in ranges for block in self.blocks(*span))

    def _ranges(self, begin: int, end: int) -> Iterator[tuple[File, int, int]]:
        for place, file in enumerate(self.files):
            if begin <= 0 and end >= file.size:
                yield file, 0, END
            elif begin < file.size and end > 0:
                size = text_size(file) if file.is_text else self.table.part(place).rows * ROW_BYTES
                low, high = max(begin, 0), min(end, file.size)
                yield file, low * size // file.size, high * size // file.size
            begin, end = begin - file.size, end - file.size

    def _subset_blocks(
        self, subset: Subset, file: File, begin: int, end: int, lane: Lane
    ) -> Iterator[Block]:
        """Rows are known by their count so far, but in large plain input, by their offset.

        Such input is read from the middle, where the count is not known.
        """
        by_offset = file.seekable and self._size >= SMALL_INPUT_BYTES
        start, rows = (lane.end, lane.rows) if lane.leads_to(file, begin) else (0, 0)
        above = () if by_offset or start == begin else self._text_blocks(file, start, begin, lane)
        rows += sum(int(block.filled().sum()) for block in above)
        for block in self._text_blocks(file, begin, end, lane):
            if by_offset:
                numbers = block.begin + line_starts(block.raw)[-block.count() - 1 : -1]
            else:
                is_row = block.filled()
                numbers, rows = rows + np.cumsum(is_row) - is_row, rows + int(is_row.sum())
            if len(chosen := np.flatnonzero(in_subset(subset, numbers, self._places[file]))):
                yield block.take(chosen)
        lane.rows = rows

    def _text_blocks(self, file: File, begin: int, end: int, lane: Lane) -> Iterator[Block]:
        blocks: Iterable[Block] = read_blocks(file, begin, end, lane=lane)
        if file not in self._parsers:
            if not (head := first_block(file)):
                return
            self._parsers[file] = self._parser(head), head.end
            if head.is_last and begin == 0 and end >= head.end:
                blocks, lane.stream = [head], None
        (_, above), head_end = self._parsers[file]
        below = (it.below(above) if above and it.begin < head_end else it for it in blocks)
        yield from (block for block in below if block.text)

    def _parser(self, head: Block) -> Parser:
        if not self.table:
            return self.format.parser(head, self._name_keys)
        part, encoder = DelimitedPart(head.file, self.format.hints, head), self.encoder
        if not part.names:
            return lambda block: (), 0
        places = encoder.columns(part)

        def parse(block: Block) -> Any:
            # Most text is normal already, and making sure takes longer than reading it.
            if (batch := encoder.encode_text(block.text, part, places)) is not None:
                return batch
            text = part.dialect.normalised(block.text)
            if text != block.text and (batch := encoder.encode_text(text, part, places)):
                return batch
            records = part.records(block, text, places)
            return encoder.encode(records) if len(records) else ()

        return parse, part.dialect.lines_above

    def _typed_blocks(self, file: File, begin: int, end: int) -> Iterator[TypedBlock]:
        part = self.table.part(place := self._places[file])
        start, stop = -(-begin // ROW_BYTES), min(-(-end // ROW_BYTES), part.rows)
        if start >= stop:
            return
        first = (mark := last_mark(part.marks, start))[ROW]
        for stretch in part.stretches(self.encoder.columns(part), mark, FEWEST_ROWS):
            low, high = max(start, first), min(stop, first + stretch.rows)
            rows = np.arange(low, high)
            if self._subset_by_number:
                rows = rows[in_subset(self._subset_by_number, rows, place)]
            if len(rows):
                span = low * ROW_BYTES, high * ROW_BYTES, file.size * high // part.rows
                yield TypedBlock(stretch, rows - first, *span)
            if (first := high) == stop:
                return
