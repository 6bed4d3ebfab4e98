"""A file's text as a stream of UTF-8 bytes, whatever its compression and encoding."""

import bz2
import io
import lzma
import os
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import IO, Any

from mpips.data.files.file import File, blaming
from mpips.errors import InputError

END = sys.maxsize
_AS_STORED = ("plain", "pipe")
_PIECE_BYTES, _USUAL_LINE_BYTES = 64 << 10, 4096
_PZSTD_HEADER = b"P*M\x18\4\0\0\0"  # gives the size of the frame that must follow it
_LARGEST_WINDOW_LOG = 31  # of `zstd --long=31`


def _blamed(method: Callable[..., Any]) -> Callable[..., Any]:
    """Have a method of ``TextStream`` say what is wrong with the file."""

    def blamed(self: "TextStream", *arguments: Any) -> Any:
        try:
            return method(self, *arguments)
        except UnicodeError as error:
            problem = f"is not {self.file.options.encoding} text ({error}); give its own --encoding"
        except Exception as error:  # each decompressor has error types of its own
            is_the_systems = isinstance(error, MemoryError) or getattr(error, "errno", None)
            if is_the_systems or self.file.kind in _AS_STORED:
                with blaming(self.file.path):
                    raise
            problem = f"is cut short or damaged ({error}); copy or compress it again"
        raise InputError(f"{self.file.path} {problem}")

    return blamed


class TextStream:
    """Goes only forwards, unless its file is seekable. It is closed when it is dropped."""

    @_blamed
    def __init__(self, file: File) -> None:
        self.file, self.position = file, 0
        self._stored = open(file.path, "rb")  # noqa: SIM115
        weakref.finalize(self, self._stored.close)
        self._text = _decompressed(self._stored, file.kind)
        if file.options.encoding:
            self._decoded = text = io.TextIOWrapper(self._text, file.options.encoding, newline="")
            pieces = iter(lambda: text.read(4 * _PIECE_BYTES).encode(), b"")
            self._text = io.BufferedReader(_Pieces(pieces))

    @property
    def stored_position(self) -> int:
        """About how far into the stored file reading has come."""
        return 0 if self.file.kind == "pipe" else self._stored.tell()

    @_blamed
    def at_end(self) -> bool:
        return not self._text.peek(1)

    @_blamed
    def skip_to(self, position: int) -> None:
        """Move to ``position``, or to the end if that comes first."""
        if self.file.seekable:
            self.position = self._text.seek(min(position, self.file.size))
        while text := self._text.read(min(position - self.position, 4 * _PIECE_BYTES)):
            self.position += len(text)

    @_blamed
    def read_lines(self, size: int, longest: int) -> bytes:
        """Return ``size`` bytes and the rest of their last line, up to just past ``longest``."""
        if self.file.seekable and size > 1:  # to find the line's end first saves a copy
            ahead = os.pread(self._text.fileno(), _USUAL_LINE_BYTES, self.position + size - 1)
            size += _line_length(ahead) - 1 if ahead else 0
        parts, added = [self._text.read(size)], 0
        while not parts[-1].endswith(b"\n") and added <= longest:
            ahead = self._text.peek(1)
            if not ahead or (parts[-1].endswith(b"\r") and not ahead.startswith(b"\n")):
                break
            parts.append(self._text.read(_line_length(ahead)))
            added += len(parts[-1])
        self.position += len(parts[0]) + added
        return b"".join(parts)


def _line_length(text: bytes) -> int:
    """Return the length of the first line with its end, or of all the text if it has none."""
    length = text.find(b"\n") + 1 or len(text)
    early = text.find(b"\r", 0, length) + 1
    return early if early and text[early : early + 1] != b"\n" else length


def text_size(file: File, limit: int = END) -> int:
    """Return a file's size as text; if it stores more than ``limit`` bytes, judged from those."""
    if file.seekable:
        return file.size
    stream = TextStream(file)
    while not stream.at_end():
        if limit <= stream.stored_position < file.size:
            return stream.position * file.size // stream.stored_position
        stream.skip_to(END if limit == END else stream.position + _PIECE_BYTES)
    return stream.position


class _Pieces(io.RawIOBase):
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._ahead = filter(None, pieces), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        ahead = self._ahead or memoryview(next(self._pieces, b""))
        size = min(len(ahead), len(buffer))
        buffer[:size], self._ahead = ahead[:size], ahead[size:]
        return size


def _decompressed(stored: IO[bytes], kind: str) -> Any:
    if kind == "gz":
        from xopen import xopen

        # No helper process or thread: forking is unsafe under some MPI networks.
        return xopen(stored, "rb", threads=0, format="gz")
    return stored if kind in _AS_STORED else io.BufferedReader(_Pieces(_streams(stored, kind)))


def _streams(stored: IO[bytes], kind: str) -> Iterator[bytes]:
    """``lzma.open`` and ``bz2.open`` take a later stream that they cannot read for the end."""
    data, must_go_on = b"", True
    while True:
        while len(data) < len(_PZSTD_HEADER) and (more := stored.read(_PIECE_BYTES)):
            data = (data + more).lstrip(b"\0")  # zeros before a stream are padding
        if not (data or must_go_on):
            return
        decompressor, must_go_on = _decompressor(kind), data.startswith(_PZSTD_HEADER)
        while not decompressor.eof:
            if decompressor.needs_input and not (data := data or stored.read(_PIECE_BYTES)):
                raise EOFError("it ends inside a stream")
            yield decompressor.decompress(data, 4 * _PIECE_BYTES)
            data = b""
        data = decompressor.unused_data.lstrip(b"\0")


def _decompressor(kind: str) -> Any:
    if kind != "zst":
        return bz2.BZ2Decompressor() if kind == "bz2" else lzma.LZMADecompressor(lzma.FORMAT_XZ)
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    options: Any = {zstd.DecompressionParameter.window_log_max: _LARGEST_WINDOW_LOG}
    return zstd.ZstdDecompressor(options=options)
