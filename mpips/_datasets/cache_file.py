"""Room for parsed rows outside a worker's own memory: a nameless file on the node's disk.

The system holds the file in memory that is free, so it reads as fast as an array. But it can take
that memory back, as when tables grow towards the job's limit.
"""

import mmap
import os
import pickle
import shutil
import tempfile
import weakref
from time import perf_counter
from typing import TypeVar

T = TypeVar("T")

_DISK_SHARE = 0.25  # of its free space, for all workers together; checkpoints may need the rest
_ALIGNMENT = 64
_HUGE_PAGE = 2 << 20  # reading a byte may map all of the one that it lies in


def _is_disk(device: int) -> bool:
    """A tmpfs is memory that cannot be taken back, and a shared file system is slow."""
    return os.path.exists(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}")


class CacheFile:
    """Raises ``OSError`` unless the temporary folder is on a local disk."""

    def __init__(self, size: int) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        if not _is_disk(os.fstat(self._file.fileno()).st_dev):
            raise OSError("no local disk")
        self._least_free = (1 - _DISK_SHARE) * self._free_bytes()
        self._file.truncate(size)
        self._map = mmap.mmap(self._file.fileno(), size, prot=mmap.PROT_READ)
        self.used, self.seconds_writing = 0, 0.0

    def move(self, value: T) -> T:
        """Return an equal value whose arrays lie in the file, or ``value`` if there is no room."""
        began, buffers = perf_counter(), list[pickle.PickleBuffer]()
        # Only the arrays' bytes go to the file. What is unpickled never leaves this call.
        outline = pickle.dumps(value, 5, buffer_callback=buffers.append)
        try:
            views = [self._append(buffer.raw()) for buffer in buffers]
        except OSError:
            return value
        finally:
            self.seconds_writing += perf_counter() - began
        return pickle.loads(outline, buffers=views)

    def unmap(self, span: range) -> None:
        """Stop holding these bytes in this process. They come back when they are next read."""
        if span:
            start = span.start - span.start % _HUGE_PAGE
            self._map.madvise(mmap.MADV_DONTNEED, start, span.stop + _HUGE_PAGE - start)

    def _append(self, content: memoryview) -> memoryview:
        start, size = self.used + -self.used % _ALIGNMENT, len(content)
        fits = start + size <= len(self._map) and self._free_bytes() - size >= self._least_free
        if not fits or os.pwrite(self._file.fileno(), content, start) < size:
            raise OSError("no room")
        self.used = start + size
        return memoryview(self._map)[start : self.used]

    def _free_bytes(self) -> int:
        return shutil.disk_usage(tempfile.gettempdir()).free
