"""Reading files in order."""

import operator
from collections.abc import Iterator
from typing import Any

from mpips._checks import share
from mpips.data._batch import Rows, join_rows
from mpips.data._files import File, Paths, find_files
from mpips.data._source import Source
from mpips.data._text import END
from mpips.errors import InputError


def read(
    paths: Paths,
    *,
    format: str | None = None,
    batch_size: int = 1024,
    part: tuple[int, int] | None = None,
    skip_bad_lines: bool = False,
) -> "Reader":
    """Return an iterator over the batches of files, folders and globs, in file order.

    Each is a ``Batch`` (a list of strings for ``format="lines"``) of ``batch_size`` rows, but
    for the last. ``part=(i, n)`` reads only share ``i``; the ``n`` shares, end to end, are the
    whole input. A bad line is an ``InputError`` that names it, unless ``skip_bad_lines`` is set:
    then the iterator counts it in ``skipped_lines``.
    """
    check_batch_size(batch_size)
    index, count = share(part)
    source, files = Source(format, skip_bad_lines), find_files(paths)
    if count > 1:
        refuse_pipes(files)
    source.settle_format(files)
    return Reader(source, _ranges(source, files, index, count), batch_size)


def check_batch_size(batch_size: int) -> None:
    if operator.index(batch_size) < 1:
        raise InputError(f"the batch size is {batch_size}; give 1 or more")


def refuse_pipes(files: list[File]) -> None:
    for file in files:
        if file.kind == "pipe":
            raise InputError(
                f"{file.path} is a pipe or a device, which cannot be shared out; save it as a file"
            )


class Reader(Iterator[Any]):
    """An iterator over batches that counts the bad lines skipped so far in ``skipped_lines``."""

    def __init__(
        self, source: Source, ranges: Iterator[tuple[File, int, int]], batch_size: int
    ) -> None:
        self.skipped_lines = 0
        self._batches = self._read(source, ranges, batch_size)

    def __next__(self) -> Any:
        return next(self._batches)

    def _read(
        self, source: Source, ranges: Iterator[tuple[File, int, int]], batch_size: int
    ) -> Iterator[Rows]:
        parts, missing = [], batch_size
        for span in ranges:
            for block in source.blocks(*span):
                rows, skipped = source.parse(block)
                self.skipped_lines += skipped
                start = 0
                while start < len(rows):
                    parts.append(rows[start : start + missing])
                    start += missing
                    missing -= len(parts[-1])
                    if not missing:
                        yield join_rows(parts)
                        parts, missing = [], batch_size
        if parts:
            yield join_rows(parts)


def _ranges(
    source: Source, files: list[File], index: int, count: int
) -> Iterator[tuple[File, int, int]]:
    """Yield the ranges of text that make up one of ``count`` equal shares of the stored bytes."""
    total = sum(file.size for file in files)
    begin, end = total * index // count, total * (index + 1) // count
    for file in files:
        if begin <= 0 and end >= file.size:
            yield file, 0, END
        elif begin < file.size and end > 0:
            size = source.size(file)
            yield file, max(begin, 0) * size // file.size, min(end, file.size) * size // file.size
        begin, end = begin - file.size, end - file.size
