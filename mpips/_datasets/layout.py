"""Dividing files into input streams, whose chunks are small enough to shuffle in memory.

Checkpoints refer to rows by stream and chunk. A change to what this module computes must raise
``VERSION``, and keep the old layout readable.
"""

import heapq
import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby

from mpips.data._sources import SMALL_INPUT_BYTES
from mpips.data.files.file import File

VERSION = 1
STRIPED_CHUNK_BYTES = 8 << 20
STRIPES = 32
# A sequential stream mixes only within a chunk, so its chunks are larger.
SEQUENTIAL_CHUNK_BYTES = 64 << 20
TABLE_CHUNK_BYTES = 16 << 20  # of codes
SMALLEST_STRIPED_BYTES = SMALL_INPUT_BYTES
_ASSUMED_COMPRESSION = 4


@dataclass(frozen=True)
class InputStream:
    """Part ``part`` of ``parts`` equal parts of some files: chunks for one worker."""

    files: tuple[File, ...]
    part: int
    parts: int
    weight: int  # estimated bytes of text
    chunk_bytes: int  # of text, at most or about
    seekable: bool  # whether its chunks cost the same in any order


@dataclass(frozen=True)
class SequentialStream(InputStream):
    """One line in every ``parts``, read from the start. Only reading tells how many chunks."""


@dataclass(frozen=True)
class StripedStream(InputStream):
    """Chunks of files, each made of stripes from all over them."""

    starts: tuple[int, ...]  # of the files end to end, and their total size
    chunks: int
    stripes: int

    def ranges(self, chunk: int) -> Iterator[tuple[int, File, int, int]]:
        """Yield the ranges of a chunk, each after the number of its stripe in the chunk."""
        period = self.chunks * self.parts
        count = period * self.stripes
        for stripe in range(chunk * self.parts + self.part, count, period):
            begin, end = (self.starts[-1] * edge // count for edge in (stripe, stripe + 1))
            while begin < end:
                index = bisect_right(self.starts, begin) - 1
                start, stop = self.starts[index], min(end, self.starts[index + 1])
                yield stripe // period, self.files[index], begin - start, stop - start
                begin = stop


@dataclass(frozen=True)
class TableStream(InputStream):
    """Chunks of a table's numbered rows, which are the same however the table is stored."""

    rows: int  # of the whole table
    chunks: int
    stripes: int
    dealt: bool  # whether its one chunk is read whole, and its rows are dealt to the parts

    def ranges(self, chunk: int) -> list[tuple[int, int]]:
        if self.dealt:
            return [(0, self.rows)]
        period = self.chunks * self.parts
        count = period * self.stripes
        stripes = range(self.part * self.chunks + chunk, count, period)
        return [(self.rows * it // count, self.rows * (it + 1) // count) for it in stripes]


def plan_table_streams(
    workers: int, shuffle: bool, rows: int, row_bytes: int, is_sorted: bool, seekable: bool
) -> list[InputStream]:
    """Return a stream for each worker. Only a table that ``is_sorted`` is read in stripes."""
    weight = max(rows * row_bytes // workers, 1)
    dealt = shuffle and workers > 1 and rows * row_bytes <= TABLE_CHUNK_BYTES
    chunks = -(-weight // TABLE_CHUNK_BYTES)
    stripes = STRIPES if shuffle and is_sorted and chunks * workers > 1 else 1
    return [
        TableStream(
            (), part, workers, weight, TABLE_CHUNK_BYTES, seekable, rows, chunks, stripes, dealt
        )
        for part in range(workers)
    ]


def plan_mixed_streams(files: Sequence[File], sizes: list[int], workers: int) -> list[InputStream]:
    """Return streams of sorted files that are not all seekable, given their sizes as text."""
    return [*_striped_streams(files, sizes, workers, STRIPES, SEQUENTIAL_CHUNK_BYTES)]


def plan_streams(files: Sequence[File], workers: int, shuffle: bool) -> list[InputStream]:
    """Return streams that hold every line once, and that divide evenly among ``workers``."""
    groups = (_mixed_groups if shuffle else _ordered_groups)([file for file in files if file.size])
    total = sum(_weight(group) for group, _ in groups)
    plans = []
    # More parts balance better, but each part of a compressed file decompresses all of it.
    for fineness in range(1, 5):
        streams: list[InputStream] = []
        for group, striped in groups:
            if striped:
                sizes, stripes = [file.size for file in group], STRIPES if shuffle else 1
                streams += _striped_streams(group, sizes, workers, stripes, STRIPED_CHUNK_BYTES)
            else:
                parts = math.ceil(fineness * workers * _weight(group) / total - 0.25)
                streams += _sequential_streams(group, min(max(parts, 1), workers), shuffle)
        shares = balance([stream.weight for stream in streams], workers)
        heaviest = max(sum(streams[index].weight for index in share) for share in shares)
        if heaviest <= 1.1 * total / workers + len(streams):
            return streams
        plans.append((heaviest, fineness, streams))
    return min(plans)[-1]


def balance(weights: Sequence[int], workers: int) -> list[list[int]]:
    """Return each worker's indices into ``weights``, in order, with sums as even as is cheap."""
    shares: list[list[int]] = [[] for _ in range(workers)]
    loads = [(0, worker) for worker in range(workers)]
    for index in sorted(range(len(weights)), key=lambda index: -weights[index]):
        load, worker = loads[0]
        heapq.heapreplace(loads, (load + weights[index], worker))
        shares[worker].append(index)
    return [sorted(share) for share in shares]


def _weight(files: Sequence[File]) -> int:
    return sum(file.size * (1 if file.kind == "plain" else _ASSUMED_COMPRESSION) for file in files)


def _mixed_groups(files: list[File]) -> list[tuple[list[File], bool]]:
    """Return groups of files to read together, and whether each is striped."""
    plain = [file for file in files if file.seekable]
    groups = []
    if _weight(plain) >= (SMALLEST_STRIPED_BYTES if plain == files else SEQUENTIAL_CHUNK_BYTES):
        groups.append((plain, True))
        files = [file for file in files if not file.seekable]
    groups += [([file], False) for file in files if _weight([file]) > SEQUENTIAL_CHUNK_BYTES]
    small = [file for file in files if _weight([file]) <= SEQUENTIAL_CHUNK_BYTES]
    count = -(-_weight(small) // SEQUENTIAL_CHUNK_BYTES)
    return groups + [(small[first::count], False) for first in range(count)]


def _ordered_groups(files: list[File]) -> list[tuple[list[File], bool]]:
    """As ``_mixed_groups``, but only neighbours share a group."""
    groups = []
    for plain, neighbours in groupby(files, key=lambda file: file.seekable):
        run = list(neighbours)
        if _weight(run) < (SMALLEST_STRIPED_BYTES if plain else STRIPED_CHUNK_BYTES):
            groups.append((run, False))
        else:
            groups += [(run, True)] if plain else [([file], False) for file in run]
    return groups


def _striped_streams(
    group: Sequence[File], sizes: list[int], parts: int, stripes: int, chunk_bytes: int
) -> list[StripedStream]:
    files, starts = tuple(group), (0, *accumulate(sizes))
    weight, seekable = -(-starts[-1] // parts), all(file.seekable for file in files)
    chunks = -(-weight // chunk_bytes)
    return [
        StripedStream(files, part, parts, weight, chunk_bytes, seekable, starts, chunks, stripes)
        for part in range(parts)
    ]


def _sequential_streams(group: list[File], parts: int, shuffle: bool) -> list[SequentialStream]:
    files, weight = tuple(group), -(-_weight(group) // parts)
    chunk_bytes = SEQUENTIAL_CHUNK_BYTES if shuffle else STRIPED_CHUNK_BYTES
    return [
        SequentialStream(files, part, parts, weight, chunk_bytes, False) for part in range(parts)
    ]
