"""Reading a compressed file of any count of streams, all of which must be whole."""

import bz2
import io
import lzma
import re
import sys
from typing import IO, Any

COMPRESSIONS = {
    "gz": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9]",
    "xz": rb"\xfd7zXZ\0",
    "zst": rb"\x28\xb5\x2f\xfd|[P-_]\*M\x18",  # pzstd starts with a frame to skip
}
_READ_BYTES = 1 << 16
_PZSTD_HEADER = b"P*M\x18\4\0\0\0"  # gives the size of the frame that must follow it
_LARGEST_WINDOW_LOG = 31  # of `zstd --long=31`


def compression_of(start: bytes) -> str | None:
    return next((kind for kind, magic in COMPRESSIONS.items() if re.match(magic, start)), None)


def decompressed(stored: IO[bytes], kind: str) -> IO[bytes]:
    if kind != "gz":
        return io.BufferedReader(_Streams(stored, kind), _READ_BYTES)
    from xopen import xopen

    # No helper process or thread: forking is unsafe under some MPI networks.
    return xopen(stored, "rb", threads=0, format="gz")


class _Streams(io.RawIOBase):
    """``lzma.open`` and ``bz2.open`` take a later stream that they cannot read for the end."""

    def __init__(self, stored: IO[bytes], kind: str) -> None:
        self._stored, self._kind = stored, kind
        self._decompressor: Any = None
        self._must_go_on = True

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        text = b""
        data: bytes | None
        while not text:
            if self._decompressor is None or self._decompressor.eof:
                data = self._start_stream()
                if not data and not self._must_go_on:
                    return 0
            else:
                data = self._stored.read(_READ_BYTES) if self._decompressor.needs_input else None
            if data == b"":
                raise EOFError("it ends inside a stream")
            text = self._decompressor.decompress(data or b"", len(buffer))
        buffer[: len(text)] = text
        return len(text)

    def _start_stream(self) -> bytes:
        """Return the next stream's first bytes, if there is one. Zeros before it are padding."""
        data = self._decompressor.unused_data.lstrip(b"\0") if self._decompressor else b""
        while len(data) < len(_PZSTD_HEADER) and (more := self._stored.read(_READ_BYTES)):
            data = (data + more).lstrip(b"\0")
        if data:
            self._decompressor = _new_decompressor(self._kind)
            self._must_go_on = data.startswith(_PZSTD_HEADER)
        return data


def _new_decompressor(kind: str) -> Any:
    if kind != "zst":
        return bz2.BZ2Decompressor() if kind == "bz2" else lzma.LZMADecompressor(lzma.FORMAT_XZ)
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd.ZstdDecompressor(
        options={zstd.DecompressionParameter.window_log_max: _LARGEST_WINDOW_LOG}
    )
