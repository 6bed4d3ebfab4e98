"""Keeps a second live job out of a checkpoint folder.

A file lock alone will not do: many cluster filesystems have none, or have locks that other nodes
do not see, and NFS 3 keeps the lock of a dead node until that node is back. So the holder also
rewrites a record at every beat, and a newcomer that finds one watches whether it still changes.
The record and the lock are separate files, because SMB lets nobody else read a locked file.
"""

import fcntl
import json
import os
import socket
import threading
import time
import uuid
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from mpips._files import RunFiles, writing
from mpips.errors import CheckpointError

BEAT_SECONDS = 0.5
SILENCE_SECONDS = 5.0
# The ranks of a job that was killed a moment ago may still be exiting.
EXIT_SECONDS = 1.0
LOCK_FILES = ".lock", ".flock"
_RECORD_BYTES = 512
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_FileLock = Literal["taken", "busy", "unsupported"]
_held: "weakref.WeakSet[FolderLock]" = weakref.WeakSet()


class FolderLock:
    """Held from construction until ``release``."""

    def __init__(self, folder: Path) -> None:
        self._path, self._lock_path = (folder / name for name in LOCK_FILES)
        self._released = threading.Event()
        with writing(self._path):
            self._path.open("ab").close()
            self._file = self._lock_path.open("ab")
            try:
                self._acquire()
            except BaseException:
                self._file.close()
                raise
        _held.add(self)
        self._heart = threading.Thread(target=self._beat, name="mpips-lock", daemon=True)
        self._heart.start()

    def confirm(self) -> None:
        """Raise if another job took the folder over, as it may while this one is suspended."""
        holder = self._holder()
        if holder.get("token", self._record["token"]) != self._record["token"]:
            raise self._in_use(holder)
        if not holder and self._was_released():
            raise CheckpointError(
                f"another job used {self._path.parent} while this one was suspended; "
                "start this one again, to go on from that job's checkpoint"
            )

    def release(self) -> None:
        self._released.set()
        self._heart.join()
        with suppress(CheckpointError, OSError):
            self.confirm()
            os.truncate(self._path, 0)
        self._file.close()

    def _acquire(self) -> None:
        file_lock = self._lock_file()
        kernel = _BOOT_ID.read_text().strip() if _BOOT_ID.exists() else None
        holder = self._holder()
        if kernel and holder.get("kernel") == kernel and file_lock != "unsupported":
            # A kernel frees the locks of its own dead processes, so the lock tells the truth.
            if file_lock == "busy":
                raise self._in_use(holder)
        elif holder or file_lock == "busy":
            self._await_silence(holder)
            if file_lock == "busy":
                file_lock = self._replace_lock_file()
        self._record: dict[str, Any] = {
            "token": uuid.uuid4().hex,
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "slurm_job": os.environ.get("SLURM_JOB_ID"),
            "kernel": kernel if file_lock == "taken" else None,
            "beat": 0,
        }
        self._write()

    def _lock_file(self) -> _FileLock:
        deadline = time.monotonic() + EXIT_SECONDS
        while True:
            try:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):  # SMB gives the second
                if time.monotonic() > deadline:
                    return "busy"
                time.sleep(0.02)
            except OSError:
                return "unsupported"
            else:
                return "taken"

    def _await_silence(self, holder: dict[str, Any]) -> None:
        """Return once ``holder`` has long been silent; raise if any job beats."""
        deadline = time.monotonic() + SILENCE_SECONDS
        while time.monotonic() < deadline:
            if (now := self._holder()) and now != holder:
                raise self._in_use(now)
            time.sleep(BEAT_SECONDS / 5)

    def _replace_lock_file(self) -> _FileLock:
        """Leave a dead node its lock, and lock a new file of the same name."""
        self._file.close()
        try:
            RunFiles(self._lock_path.parent).remove(self._lock_path.name)
            self._file = self._lock_path.open("ab")
        except (CheckpointError, OSError):  # SMB cannot replace an open file; the beats must do
            return "unsupported"
        if (file_lock := self._lock_file()) == "busy":
            raise self._in_use(self._holder())
        return file_lock

    def _beat(self) -> None:
        while not self._released.wait(BEAT_SECONDS):
            # A lost lock or a failing disk is reported by the next save.
            with suppress(CheckpointError, OSError):
                self.confirm()
                self._record["beat"] += 1
                self._write()

    # Both open the file anew, because NFS shows a change to other nodes only after a close.
    def _write(self) -> None:
        with self._path.open("r+") as file:
            file.write(json.dumps(self._record).ljust(_RECORD_BYTES))

    def _holder(self) -> dict[str, Any]:
        try:
            return json.loads(self._path.read_bytes())
        except (ValueError, FileNotFoundError):
            return {}

    def _was_released(self) -> bool:
        try:
            return self._path.stat().st_size == 0
        except FileNotFoundError:
            return False

    def _in_use(self, holder: dict[str, Any]) -> CheckpointError:
        job = f"Slurm job {holder['slurm_job']}, " if holder.get("slurm_job") else ""
        who = f" ({job}process {holder['pid']} on {holder['host']})" if holder else ""
        return CheckpointError(
            f"{self._path.parent} is in use by another running job{who}; "
            "wait for it, stop it, or use another folder"
        )


def is_locked(folder: Path) -> bool:
    """Return whether a job holds ``folder``, or held it until it was killed."""
    with suppress(OSError):
        return (folder / LOCK_FILES[0]).stat().st_size > 0
    return False


def _close_inherited() -> None:
    """A forked child, such as a data loader's, must not keep the lock after the job is killed."""
    for lock in _held:
        lock._file.close()


os.register_at_fork(after_in_child=_close_inherited)
