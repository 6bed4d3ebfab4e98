"""Telling whether files hold what they held, wherever they have been copied to."""

import hashlib
import json
import os
import time
from functools import lru_cache
from typing import Any

from zlib_ng.zlib_ng import crc32

from mpips.data.files.file import File, blaming, version_of
from mpips.data.files.together import share_out

# Checkpoints depend on these three.
_FINGERPRINT_BYTES, _SAMPLE_BYTES, _SEGMENT_BYTES = 32 << 20, 16 << 10, 32 << 20
_COARSEST_FILE_TIME_NS = 2 * 10**9


def fingerprints(files: list[File], ps: Any = None) -> list[int]:
    """Return a checksum of each file, or of samples of a large input. Collective with ``ps``."""
    total = sum(file.size for file in files)

    def of_file(file: File) -> int:
        if (allowance := _FINGERPRINT_BYTES * file.size // max(total, 1)) >= file.size:
            return _checksum(file, file.size, 0)
        count = min(max(allowance // _SAMPLE_BYTES, 2), 64)
        room = max(file.size - _SAMPLE_BYTES, 0)
        return _checksum(file, _SAMPLE_BYTES, *(room * at // (count - 1) for at in range(count)))

    return share_out(ps, of_file, files)


def digest(files: list[File], ps: Any = None) -> str:
    """Return one name for what the files hold, as far as their fingerprints tell."""
    marks = list(zip((file.size for file in files), fingerprints(files, ps), strict=True))
    return hashlib.blake2b(json.dumps(marks).encode(), digest_size=16).hexdigest()


def whole_checksums(files: list[File], ps: Any = None) -> list[int] | None:
    """Return a checksum of all of each file, unless its fingerprint is. Collective with ``ps``."""
    if sum(file.size for file in files) <= _FINGERPRINT_BYTES:
        return None
    starts = {file: range(0, file.size, _SEGMENT_BYTES) for file in files}
    segments = [(file, _SEGMENT_BYTES, start) for file in files for start in starts[file]]
    found = iter(share_out(ps, lambda segment: _checksum(*segment), segments))
    return [crc32(repr({at: next(found) for at in starts[file]}).encode()) for file in files]


def _checksum(file: File, size: int, *starts: int) -> int:
    """Remembered, since a run asks several times, unless an edit might leave the file's times."""
    now, version = time.time_ns(), version_of(file.path)
    is_settled = now - version[-1] > _COARSEST_FILE_TIME_NS
    return _of_ranges(os.path.abspath(file.path), size, starts, version if is_settled else now)


@lru_cache(1 << 14)
def _of_ranges(path: str, size: int, starts: tuple[int, ...], version: object) -> int:
    checksum, buffer = 0, memoryview(bytearray(min(size, 1 << 18)))
    with blaming(path), open(path, "rb", buffering=0) as stored:
        for start in starts:
            stored.seek(start)
            left = size
            while count := stored.readinto(buffer[:left]):
                checksum, left = crc32(buffer[:count], checksum), left - count
    return checksum
