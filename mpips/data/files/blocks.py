"""Reading any byte range of a text file as blocks of whole lines."""

import codecs
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.readers import text as kernel
from mpips._units import format_bytes
from mpips.data.files.counts import Tally
from mpips.data.files.file import File, kind_of
from mpips.data.files.streams import END, TextStream
from mpips.errors import InputError

MAX_LINE_BYTES = 64 << 20
# Small enough to be parsed inside the processor's cache. Checkpoints depend on it.
BLOCK_BYTES = 256 << 10
NOT_UTF8 = "the text is not UTF-8; name its encoding, as in --encoding cp1252"

_FOREIGN_STARTS = {
    rb"\xff\xfe|\xfe\xff": "is UTF-16 text; give --encoding utf-16",
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "is a zip archive or a workbook; unpack it, or save it as CSV",
    rb".{257}ustar( +)?\0|7z\xbc\xaf|Rar!\x1a": "is an archive; unpack it",
    rb"\x04\x22\x4d\x18|\x5d\0\0|\x1f\x9d|LZIP\x01": "has a compression that is not read; use gzip",
    rb"PAR1\x15": "is Parquet, which must be a file and not compressed again; save it so",
    rb"ARROW1\0|\x93NUMPY|\x89HDF|SQLite format 3\0": "is not text; save it as CSV or Parquet",
    rb"\0?([^\0]\0){4}": "is not UTF-8; name its encoding, as in --encoding utf-16-le",
}


@dataclass(slots=True)
class Block:
    """Whole lines, each ended by a line feed alone."""

    file: File
    text: bytes
    begin: int  # the range in the file's uncompressed bytes
    end: int
    lines_before: int | None  # if None, they are counted when an error needs them
    stored_end: int = 0  # about how far into the stored file reading has come
    raw: bytes = b""  # the range as the file has it
    is_last: bool = False  # known only of a first block
    is_ascii: bool = False  # for certain
    kept: NDArray[np.int64] | None = None  # which of the range's lines `text` holds, if not all
    tally: Tally = field(default_factory=Tally)

    def count(self) -> int:
        return kernel.count_newlines(self.text)

    def lines(self) -> list[str]:
        return self.text.decode().split("\n")[:-1]

    def filled(self) -> NDArray[np.bool_]:
        """Say which lines are not empty."""
        return np.diff(kernel.line_starts(self.text)) > 1

    def take(self, lines: NDArray[np.int64]) -> "Block":
        """Return the lines with these rising indices."""
        kept = lines if self.kept is None else self.kept[lines]
        return replace(self, text=kernel.take_lines(self.text, lines), kept=kept)

    def below(self, lines: int) -> "Block":
        """Return a whole block without any of the file's first ``lines``."""
        before = self._lines_above()
        text = self.text.split(b"\n", max(lines - before, 0))[-1]
        return replace(self, text=text, lines_before=max(lines, before))

    def checked(self, tally: Tally) -> "Block":
        """Return the lines that are UTF-8, having rejected the others. Then ``tally`` counts."""
        self.tally = tally
        if self.is_ascii or not len(garbled := garbled_bytes(self.text)):
            return self
        bad = np.unique(kernel.line_starts(self.text).searchsorted(garbled, "right") - 1)
        self.reject(bad, NOT_UTF8)
        return self.take(np.delete(np.arange(self.count()), bad))

    def reject(self, lines: Sequence[int] | NDArray[Any], problem: str) -> None:
        """Count these bad lines, or raise the ``problem`` of the first."""
        self.tally.reject(len(lines), lambda: self.error(int(lines[0]), problem))

    def line_number(self, line: int) -> int:
        """Return the number in the file of the line of ``text`` with index ``line``."""
        return self._lines_above() + 1 + (line if self.kept is None else int(self.kept[line]))

    def error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.file.path}, line {self.line_number(line)}: {problem}")

    def _lines_above(self) -> int:
        if self.lines_before is not None:
            return self.lines_before
        return sum(block.count() for block in read_blocks(self.file, 0, self.begin))


class Lane:
    """Keeps a file open where a range ended, so that a later one need not decompress it again."""

    stream: TextStream | None = None
    end = rows = 0  # and how many rows are above that, if they were counted

    def leads_to(self, file: File, begin: int) -> bool:
        return self.stream is not None and self.stream.file == file and self.end <= begin


def quote(field: bytes) -> str:
    """Return a file's text in a form that is safe and short enough for a message."""
    return repr(field[:40].decode(errors="replace") + "..." * (len(field) > 40))


def garbled_bytes(text: bytes) -> NDArray[np.intp]:
    """Return the places of the bytes that are not UTF-8."""
    try:
        if not text.isascii():
            text.decode()
    except UnicodeDecodeError:
        marked = text.decode(errors="surrogateescape").encode(errors="replace")
        return np.flatnonzero(np.frombuffer(marked, np.uint8) != np.frombuffer(text, np.uint8))
    return np.empty(0, np.intp)


def first_block(file: File) -> Block | None:
    """Return the start of a file, unless it is empty. A pipe can still be read whole afterwards."""
    if file.peeked:
        return file.peeked[0]
    blocks = read_blocks(file)
    if (head := next(blocks, None)) and file.kind == "pipe":
        file.peeked[:] = head, blocks
    return head


def head_of(file: File) -> Block | None:
    """Return a file's first block, unless the file is blank."""
    head = first_block(file)
    return None if head and head.is_last and head.text.isspace() else head


def read_blocks(
    file: File, begin: int = 0, end: int = END, size: int = 0, lane: Lane | None = None
) -> Iterator[Block]:
    """Yield the lines whose first byte lies from ``begin`` up to ``end``, counted uncompressed.

    So adjacent ranges share out a file's lines exactly, wherever they are cut. Lines end with
    LF, CRLF or CR. A block has about ``size`` bytes, if that is given.
    """
    if file.peeked:
        (head, rest), file.peeked[:] = file.peeked, ()
        yield from chain([head], rest)
        return
    if begin >= end:
        return
    lane = lane or Lane()
    stream = (lane.leads_to(file, begin) and lane.stream) or TextStream(file)
    lane.stream = None
    if stream.position < begin:
        stream.skip_to(begin - 1)
        stream.read_lines(1, MAX_LINE_BYTES)
    lines = None if begin else 0
    while (start := stream.position) < end:
        if not (raw := stream.read_lines(min(size or BLOCK_BYTES, end - start), MAX_LINE_BYTES)):
            return
        if start == 0:
            _refuse_foreign(file, raw)
        plain = raw.endswith(b"\n") and kernel.is_plain(raw)
        if not (text := raw if plain else _tidied(raw)):
            continue
        is_last = start == 0 and file.kind != "pipe" and stream.at_end()
        place = start, stream.position, lines, stream.stored_position
        block = Block(file, text, *place, raw, is_last, plain)
        if len(text) - text.rfind(b"\n", 0, -1) - 1 > MAX_LINE_BYTES:
            raise block.error(
                block.count() - 1,
                f"the line is longer than the limit of {format_bytes(MAX_LINE_BYTES)}; "
                "check that this is a text file with one row on each line",
            )
        yield block
        lines = lines + block.count() if lines is not None and file.kind == "pipe" else None
    lane.stream, lane.end = stream, end


def _refuse_foreign(file: File, start: bytes) -> None:
    if kind_of(start) not in ("plain", "parquet"):
        raise InputError(f"{file.path} is compressed twice, or through a pipe; decompress it")
    for pattern, problem in _FOREIGN_STARTS.items():
        if re.match(pattern, start, re.DOTALL):
            raise InputError(f"{file.path} {problem}")


def _tidied(text: bytes) -> bytes:
    """Return lines that end with a line feed alone, and start with no byte-order mark."""
    if b"\r" in text:
        text = kernel.with_line_feeds(text)
    if codecs.BOM_UTF8[0] in text:  # files that were joined have one each
        text = text.removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n")
    return text + b"\n" if text and not text.endswith(b"\n") else text
