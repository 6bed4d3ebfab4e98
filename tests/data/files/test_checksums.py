"""Checksums are remembered only where an edit would show in a file's times."""

import zlib

from mpips.data import Files
from mpips.data.files import checksums


def test_a_fresh_file_is_read_again_and_a_settled_one_is_not(tmp_path, monkeypatch):
    (path := tmp_path / "a").write_bytes(b"first")
    files, edited = Files(path).find(), 10**18
    monkeypatch.setattr(checksums, "version_of", lambda path: (edited,))  # edits leave no trace

    def fingerprint(text, seconds_later):
        path.write_bytes(text)
        monkeypatch.setattr(checksums.time, "time_ns", lambda: edited + int(seconds_later * 1e9))
        return checksums.fingerprints(files)[0]

    assert fingerprint(b"first", 0.1) == zlib.crc32(b"first")
    assert fingerprint(b"other", 0.2) == zlib.crc32(b"other")
    assert fingerprint(b"third", 5) == fingerprint(b"later", 6) == zlib.crc32(b"third")
    edited += 1
    assert fingerprint(b"later", 7) == zlib.crc32(b"later")
