"""Keeps a second live job out of a checkpoint folder.

A file lock alone will not do: many cluster filesystems have none, or have locks that other nodes
do not see. So the holder also rewrites the lock file at every beat, and a newcomer that finds a
holder's name there watches whether it still changes.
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
from typing import Any

from mpips._checkpoint.files import writing
from mpips.errors import CheckpointError

BEAT_SECONDS = 0.5
SILENCE_SECONDS = 5.0
# The ranks of a job that was killed a moment ago may still be exiting.
EXIT_SECONDS = 1.0
_RECORD_BYTES = 512
_held: "weakref.WeakSet[FolderLock]" = weakref.WeakSet()


class FolderLock:
    """Held from construction until ``release``."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / ".lock"
        self._released = threading.Event()
        with writing(self._path):
            self._file = self._path.open("ab")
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

    def release(self) -> None:
        self._released.set()
        self._heart.join()
        with suppress(CheckpointError, OSError):
            self.confirm()
            os.truncate(self._path, 0)
        self._file.close()

    def _acquire(self) -> None:
        locked = self._lock_file()
        boot_id = Path("/proc/sys/kernel/random/boot_id")
        kernel = boot_id.read_text().strip() if locked and boot_id.exists() else None
        holder = self._holder()
        # Had the holder been alive under this very kernel, its file lock would have stopped us.
        if holder and not (kernel and holder.get("locked_on") == kernel):
            deadline = time.monotonic() + SILENCE_SECONDS
            while time.monotonic() < deadline and (now := self._holder()):
                if now != holder:
                    raise self._in_use(now)
                time.sleep(BEAT_SECONDS / 5)
        self._record: dict[str, Any] = {
            "token": uuid.uuid4().hex,
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "slurm_job": os.environ.get("SLURM_JOB_ID"),
            "locked_on": kernel,
            "beat": 0,
        }
        self._write()

    def _lock_file(self) -> bool:
        """Take the file lock; return False where the filesystem has none."""
        deadline = time.monotonic() + EXIT_SECONDS
        while True:
            try:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise self._in_use(self._holder()) from None
                time.sleep(0.02)
            except OSError:
                return False
            else:
                return True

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

    def _in_use(self, holder: dict[str, Any]) -> CheckpointError:
        job = f"Slurm job {holder['slurm_job']}, " if holder.get("slurm_job") else ""
        who = f" ({job}process {holder['pid']} on {holder['host']})" if holder else ""
        return CheckpointError(
            f"{self._path.parent} is in use by another running job{who}; "
            "wait for it, stop it, or use another folder"
        )


def _close_inherited() -> None:
    """A forked child, such as a data loader's, must not keep the lock after the job is killed."""
    for lock in _held:
        lock._file.close()


os.register_at_fork(after_in_child=_close_inherited)
