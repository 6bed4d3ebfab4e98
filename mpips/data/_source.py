"""Files of one format, as blocks and as the rows in them."""

from collections.abc import Iterator
from dataclasses import replace

from mpips.data._batch import Rows
from mpips.data._files import File
from mpips.data._formats import FORMATS, UNRATED, Parser, check_format, detect_format
from mpips.data._parquet import parquet_blocks, parquet_size
from mpips.data._text import BLOCK_BYTES, END, Block, read_blocks, text_size
from mpips.errors import InputError


class Source:
    """Reads and parses ranges of files. With no ``format``, the first file with text decides."""

    def __init__(self, format: str | None, skip_bad_lines: bool) -> None:
        check_format(format)
        self.format = format
        self._skip_bad_lines = skip_bad_lines
        self._parsers: dict[File, tuple[Parser, int, int]] = {}

    def settle_format(self, files: list[File]) -> None:
        """Detect the format now, so that it does not depend on which range is read first."""
        for file in files:
            if self.format is None and file.kind != "pipe":
                next(self.blocks(file), None)

    def size(self, file: File) -> int:
        """Return where the ranges of ``file`` end."""
        return parquet_size(file) if file.kind == "parquet" else text_size(file)

    def blocks(self, file: File, begin: int = 0, end: int = END) -> Iterator[Block]:
        """Yield the data lines that start in a range of ``file``, leaving out any header."""
        if file not in self._parsers and (begin or end < BLOCK_BYTES):
            next(self.blocks(file), None)
        for block in self._raw_blocks(file, begin, end):
            if file not in self._parsers:
                if self.format is None and block.text.isspace():
                    continue
                self.format = self.format or detect_format(block)
                self._parsers[file] = (*FORMATS[self.format](block), block.end)
            _, header_lines, head_end = self._parsers[file]
            if header_lines and block.begin < head_end:
                before = block.lines_above()
                dropped = max(0, header_lines - before)
                text = block.text.split(b"\n", dropped)[-1]
                block = replace(block, text=text, lines_before=before + dropped)
            if block.text:
                yield block

    def parse(self, block: Block) -> tuple[Rows, int]:
        """Return the rows of ``block``, and the count of bad lines skipped."""
        return self._parsers[block.file][0](block, self._skip_bad_lines)

    def _raw_blocks(self, file: File, begin: int, end: int) -> Iterator[Block]:
        if file.kind != "parquet":
            return read_blocks(file, begin, end)
        self.format = self.format or "ratings"
        if self.format not in ("ratings", UNRATED):
            raise InputError(f"{file.path} is a Parquet table, not {self.format} text")
        return parquet_blocks(file, begin, end, rated=self.format == "ratings")
