"""Loading the chunks of streams, and keeping them for later epochs."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mpips._datasets.layout import InputStream, SequentialStream, StripedStream, TableStream
from mpips._kernels.readers.shuffle import PackedRows, permutation
from mpips._kernels.readers.text import deal
from mpips.data._sources import ByteSource, RowSource, TypedBlock
from mpips.data.columns.batch import Batch, Rows
from mpips.data.files.blocks import Block, Lane
from mpips.data.files.counts import RowCounts, Tally

if TYPE_CHECKING:
    from mpips._datasets.cache_file import CacheFile

RESIDENT_BYTES = 16 << 20  # once so many are kept in memory, further chunks go to a file
_BYTES_PER_STRING = 64


@dataclass
class Chunk:
    """Parsed rows that can be taken in any order."""

    packed: Any = field(default_factory=PackedRows)  # or an encoder's own store
    lines: list[str] = field(default_factory=list)
    line_bytes: int = 0
    text: Any = None  # the lines joined, once they have been moved
    counts: RowCounts = field(default_factory=RowCounts)  # of the rows that it does not hold
    share_read: float | None = None  # of a sequential stream, by its end; 1 only for the last

    def __len__(self) -> int:
        return len(self.packed) + len(self.lines)

    def append(self, rows: Rows) -> None:
        if isinstance(rows, list):
            self.lines += rows
            self.line_bytes += sum(map(len, rows)) + _BYTES_PER_STRING * len(rows)
        elif len(rows):
            self.packed.append(rows.labels, rows.offsets, rows.keys, rows.values)

    def take(self, order: NDArray[np.uint32]) -> Rows:
        if self.lines:
            return list(map(self.lines.__getitem__, order.tolist()))
        taken = self.packed.take(order)
        return taken if isinstance(taken, Batch) else Batch(*taken)

    def move(self, to: Callable[[Any], Any]) -> None:
        """Replace its arrays by what ``to`` makes of them."""
        self.packed.move(to)
        if self.lines:
            self.text, self.lines = to(np.frombuffer("\n".join(self.lines).encode(), np.uint8)), []

    def ready(self) -> "Chunk":
        """Return it with its lines, if they have been moved."""
        if self.text is None:
            return self
        return replace(self, lines=str(self.text, "utf-8").split("\n"))


class ChunkCache:
    """Keeps the first chunks that fit in ``budget`` bytes, in a ``CacheFile`` if it can have one.

    Nothing is evicted: an epoch reads each chunk once, so eviction would leave no hits at all.
    """

    def __init__(self, budget: int) -> None:
        self._budget, self._used = budget, 0
        self._kept: dict[object, tuple[Chunk, range]] = {}  # each with its place in the file
        self._mapped = range(0)
        self._seconds_parsing = 0.0

    @cached_property
    def _file(self) -> "CacheFile | None":
        from mpips._datasets.cache_file import CacheFile

        with suppress(OSError):
            return CacheFile(self._budget)
        return None

    def get(self, key: object, parse: Callable[[], Chunk]) -> Chunk:
        if self._mapped and self._file:
            self._file.unmap(self._mapped)
        if key not in self._kept:
            began, chunk = perf_counter(), parse()
            self._seconds_parsing += perf_counter() - began
            if self._used + (size := chunk.packed.nbytes + chunk.line_bytes) > self._budget:
                return chunk
            self._kept[key] = chunk, self._stow(chunk)
            self._used += size
        chunk, self._mapped = self._kept[key]
        return chunk.ready()

    def _stow(self, chunk: Chunk) -> range:
        chunk.packed.trim()
        file = self._file if self._used >= RESIDENT_BYTES else None
        # The system holds up writers that a disk cannot keep up with.
        if file is None or file.seconds_writing > 1 + self._seconds_parsing:
            return range(0)
        start = file.used
        chunk.move(file.move)
        return range(start, file.used)


class ChunkLoader(ABC):
    """Parses chunks, and keeps up to ``budget`` bytes of them."""

    def __init__(self, source: Any, streams: Sequence[InputStream], budget: int) -> None:
        self._source, self._streams, self._cache = copy(source), streams, ChunkCache(budget)
        self._source.tally = Tally(source.tally.skip_bad_lines)

    def load(self, stream_index: int, index: int) -> Chunk:
        def parse() -> Chunk:
            chunk = self._parse(self._streams[stream_index], index)
            chunk.counts = self._source.tally.take()
            return chunk

        return self._cache.get((stream_index, index), parse)

    @abstractmethod
    def _parse(self, stream: InputStream, index: int) -> Chunk: ...


class RowChunkLoader(ChunkLoader):
    _source: RowSource

    def __init__(self, source: RowSource, streams: Sequence[InputStream], budget: int) -> None:
        super().__init__(source, streams, budget)
        self._cursors: dict[int, Any] = defaultdict(self._source.cursor)

    def _parse(self, stream: InputStream, index: int) -> Chunk:
        assert isinstance(stream, TableStream)
        source, ranges = self._source, stream.ranges(index)
        store = source.encoder.store(sum(stop - start for start, stop in ranges))
        chunk, keep = Chunk() if store is None else Chunk(store), source.keeps()
        if stream.dealt:
            is_mine = permutation(stream.rows, 0) % stream.parts == stream.part
            keep = source.keeps(is_mine.__getitem__)
        for stripe, span in enumerate(ranges):
            for records in filter(len, self._cursors[_lane(stream, stripe)].read(*span, keep)):
                if store is None:
                    chunk.append(source.encode(records))
                else:
                    store.add(records)
        return chunk


class ByteChunkLoader(ChunkLoader):
    _source: ByteSource

    def __init__(self, source: ByteSource, streams: Sequence[InputStream], budget: int) -> None:
        super().__init__(source, streams, budget)
        self._files = {file.path: file for file in source.files}
        self._lanes: dict[int, Lane] = defaultdict(Lane)
        self._reader: _ForwardReader | None = None

    def _parse(self, stream: InputStream, index: int) -> Chunk:
        # Room that is never written costs nothing, and rows seldom take twice their text.
        chunk, source = Chunk(PackedRows(2 * min(stream.weight, stream.chunk_bytes))), self._source
        if isinstance(stream, StripedStream):
            for stripe, file, begin, end in stream.ranges(index):
                lane = self._lanes[-1 if file.seekable else _lane(stream, stripe)]
                for block in source.blocks(self._files[file.path], begin, end, lane):
                    chunk.append(source.parse(block))
            return chunk
        assert isinstance(stream, SequentialStream)
        if not self._reader or self._reader.stream is not stream or self._reader.chunks > index:
            files = (self._files[file.path] for file in stream.files)
            self._reader = _ForwardReader(stream, map(source.blocks, files))
        for block in self._reader.blocks(index):
            chunk.append(source.parse(block))
        chunk.share_read = self._reader.share_read()
        return chunk


def _lane(stream: StripedStream | TableStream, stripe: int) -> int:
    """Return which reader takes a stripe.

    Where going back is costly, one reader makes a pass for each chunk. A reader for each stripe,
    which goes on from where it was in the last chunk, makes half a pass on average.
    """
    return 0 if stream.seekable or 2 * stream.chunks <= stream.stripes else stripe


class _ForwardReader:
    """Reads a sequential stream, which cannot go back, given the blocks of each of its files."""

    def __init__(self, stream: SequentialStream, files: Iterator[Iterator[Any]]) -> None:
        self.stream = stream
        self.chunks = 0
        self._stored_read = 0
        self._blocks = self._read(files)
        self._ahead = next(self._blocks, None)

    def blocks(self, chunk: int) -> Iterator[Block | TypedBlock]:
        """Yield this stream's lines of ``chunk``, passing over the chunks before it."""
        stream = self.stream
        while self.chunks <= chunk:
            size = 0
            while (block := self._ahead) and size < stream.chunk_bytes * stream.parts:
                size += block.end - block.begin
                if self.chunks == chunk and stream.parts == 1:
                    yield block
                elif self.chunks == chunk:
                    mine = deal(block.count(), stream.part, stream.parts, size)
                    if len(mine):
                        yield block.take(mine)
                self._ahead = next(self._blocks, None)
            self.chunks += 1

    def share_read(self) -> float:
        if self._ahead is None:
            return 1.0
        total = sum(file.size for file in self.stream.files)
        return min(max(self._stored_read + self._ahead.stored_end, 1) / total, 0.999)

    def _read(self, files: Iterator[Iterator[Any]]) -> Iterator[Block | TypedBlock]:
        for file, blocks in zip(self.stream.files, files, strict=True):
            yield from blocks
            self._stored_read += file.size
