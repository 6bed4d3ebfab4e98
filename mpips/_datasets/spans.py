"""Stretches of an input stream, which the scheduler can cut without counting their rows.

Chunk ``c`` of a stream covers the points from ``c * CHUNK`` up to ``(c + 1) * CHUNK``, with its
rows spread evenly over them in the epoch's order.
"""

from typing import NamedTuple

CHUNK = 1 << 32
OPEN_END = 1 << 62  # of a stream that nobody has read to its end


class Span(NamedTuple):
    stream: int
    begin: int
    end: int


class Piece(NamedTuple):
    """A span within one chunk, with all that a worker needs to read it."""

    span: Span
    layout: int  # the worker count that the streams were planned for
    mixed: bool  # whether they were planned for sorted input that cannot be read from anywhere
    seed: int
    progress: float  # the part of the worker's share that is done after it


class Mark(NamedTuple):
    """A worker has consumed its first ``pieces`` of ``epoch``, and the next up to ``point``."""

    epoch: int
    pieces: int
    point: int


def row_at(offset: int, rows: int) -> int:
    """Return the first row at or after ``offset`` into a chunk of ``rows``."""
    return -(-offset * rows // CHUNK)


def offset_of(row: int, rows: int) -> int:
    """Return an offset at which ``row_at`` gives ``row``."""
    return row * CHUNK // rows
