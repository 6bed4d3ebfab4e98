"""Telling whether files hold what they held, wherever they have been copied to."""

import hashlib
import json
import os
from functools import lru_cache
from typing import Any

from zlib_ng.zlib_ng import crc32

from mpips.data.files.file import File, blaming, version_of
from mpips.data.files.together import share_out

# Checkpoints depend on these three.
_FINGERPRINT_BYTES = 32 << 20
_SAMPLE_BYTES = 16 << 10
_SEGMENT_BYTES = 32 << 20


def fingerprints(files: list[File], ps: Any = None) -> list[int]:
    """Return a quick checksum of each file: of all of a small input, or of samples of it.

    Collective, unless ``ps`` is None.
    """
    total = sum(file.size for file in files)

    def of_file(file: File) -> int:
        allowance = _FINGERPRINT_BYTES * file.size // max(total, 1)
        if allowance >= file.size:
            samples = [(0, file.size)]
        else:
            count = min(max(allowance // _SAMPLE_BYTES, 2), 64)
            room = max(file.size - _SAMPLE_BYTES, 0)
            samples = [(room * index // (count - 1), _SAMPLE_BYTES) for index in range(count)]
        return _checksum(file.path, samples)

    return share_out(ps, of_file, files)


def digest(files: list[File], ps: Any = None) -> str:
    """Return one name for what the files hold, as far as their fingerprints tell."""
    marks = list(zip((file.size for file in files), fingerprints(files, ps), strict=True))
    return hashlib.blake2b(json.dumps(marks).encode(), digest_size=16).hexdigest()


def whole_checksums(files: list[File], ps: Any = None) -> list[int] | None:
    """Return a checksum of all of each file, or None where their fingerprints are just that.

    Collective, unless ``ps`` is None: the workers share the reading.
    """
    if sum(file.size for file in files) <= _FINGERPRINT_BYTES:
        return None
    segments = [(file, start) for file in files for start in range(0, file.size, _SEGMENT_BYTES)]

    def of_segment(segment: tuple[File, int]) -> int:
        path = segment[0].path
        return _of_segment(os.path.abspath(path), segment[1], version_of(path))

    parts = share_out(ps, of_segment, segments)
    by_file: dict[File, dict[int, int]] = {file: {} for file in files}
    for (file, start), part in zip(segments, parts, strict=True):
        by_file[file][start] = part
    return [crc32(repr(by_file[file]).encode()) for file in files]


@lru_cache(1 << 14)
def _of_segment(path: str, start: int, version: object) -> int:
    """Remembered, since a run and its dataset both ask."""
    return _checksum(path, [(start, _SEGMENT_BYTES)])


def _checksum(path: str, ranges: list[tuple[int, int]]) -> int:
    checksum, buffer = 0, memoryview(bytearray(1 << 18))
    with blaming(path), open(path, "rb") as stored:
        for start, size in ranges:
            stored.seek(start)
            while count := stored.readinto(buffer[:size]):
                checksum, size = crc32(buffer[:count], checksum), size - count
    return checksum
