"""A file's text as a stream of UTF-8 bytes, whatever its compression and encoding."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

from mpips.data.files.compression import decompressed
from mpips.data.files.file import File, blaming
from mpips.errors import InputError

_LINE_END = re.compile(rb"\r\n?|\n")
_SKIPPED_AT_ONCE = 256 << 10
_USUAL_LINE_BYTES = 4096


class TextStream:
    """Goes only forwards, unless its file is seekable. It is closed when it is dropped."""

    def __init__(self, file: File) -> None:
        self.file, self.position = file, 0
        self._stack = ExitStack()
        with self._blaming():
            self._text: Any = self._stack.enter_context(open(file.path, "rb"))  # noqa: SIM115
            self._stored = self._text
            if file.kind not in ("plain", "pipe"):
                self._text = self._stack.enter_context(decompressed(self._stored, file.kind))
            if file.options.encoding:
                self._text = io.BufferedReader(_Recoded(self._text, file.options.encoding))
                self._stack.enter_context(self._text)

    def __del__(self) -> None:
        self._stack.close()

    @property
    def stored_position(self) -> int:
        """About how far into the stored file reading has come."""
        return 0 if self.file.kind == "pipe" else self._stored.tell()

    def at_end(self) -> bool:
        with self._blaming():
            return not self._text.peek(1)

    def skip_to(self, position: int) -> None:
        """Move to ``position``, or to the end if that comes first."""
        with self._blaming():
            if self.file.seekable:
                self.position = self._text.seek(min(position, self.file.size))
            while text := self._text.read(min(position - self.position, _SKIPPED_AT_ONCE)):
                self.position += len(text)

    def read_lines(self, size: int, longest: int) -> bytes:
        """Return ``size`` bytes and the rest of their last line, up to just past ``longest``."""
        with self._blaming():
            if self.file.seekable:  # to find the line's end first saves a copy of all the lines
                ahead = os.pread(self._text.fileno(), _USUAL_LINE_BYTES, self.position + size - 1)
                size += found.end() - 1 if (found := _LINE_END.search(ahead)) else 0
            parts, added = [self._text.read(size)], 0
            while not parts[-1].endswith(b"\n") and added <= longest:
                ahead = self._text.peek(1)
                if not ahead or (parts[-1].endswith(b"\r") and not ahead.startswith(b"\n")):
                    break
                found = _LINE_END.search(ahead)
                parts.append(self._text.read(found.end() if found else len(ahead)))
                added += len(parts[-1])
        self.position += len(parts[0]) + added
        return b"".join(parts)

    @contextmanager
    def _blaming(self) -> Iterator[None]:
        path, encoding = self.file.path, self.file.options.encoding
        with blaming(path):
            try:
                yield
            except UnicodeError as error:
                raise InputError(
                    f"{path} is not {encoding} text ({error}); give its own --encoding"
                ) from None
            except Exception as error:  # each decompressor has error types of its own
                is_the_systems = isinstance(error, MemoryError) or getattr(error, "errno", None)
                if is_the_systems or self.file.kind in ("plain", "pipe"):
                    raise
                raise InputError(
                    f"{path} is cut short or damaged ({error}); copy or compress it again"
                ) from None


class _Recoded(io.RawIOBase):
    def __init__(self, stream: IO[bytes], encoding: str) -> None:
        self._text = io.TextIOWrapper(stream, encoding, newline="")
        self._ahead = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        ahead = self._ahead or memoryview(self._text.read(_SKIPPED_AT_ONCE).encode())
        size = min(len(ahead), len(buffer))
        buffer[:size], self._ahead = ahead[:size], ahead[size:]
        return size
