"""A running job's checkpoint folder: how a checkpoint is resumed, added or dropped."""

import copy
import logging
import os
import re
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from mpips._checkpoint.files import DamagedError, FileRecord
from mpips._checkpoint.listing import list_candidates, list_steps, list_tags, order_of
from mpips._checkpoint.lock import LOCK_FILES, FolderLock
from mpips._checkpoint.manifest import Manifest, read_manifest, write_manifest
from mpips._checkpoint.snapshot import Snapshot
from mpips._files import RunFiles, writing
from mpips._files.ownership import MANIFEST_FILE, STEP, holds_users_files, is_checkpoint
from mpips._files.writing import sync_folder
from mpips.errors import CheckpointError

logger = logging.getLogger("mpips")
Record = TypeVar("Record", bound=FileRecord)


def check_tag(tag: str) -> None:
    """Raise unless ``tag`` can name a checkpoint."""
    if not (isinstance(tag, str) and re.fullmatch(r"\w[\w.=+@ -]{0,59}", tag)):
        raise CheckpointError(
            f"tag {tag!r} cannot name a checkpoint; use up to 60 letters, digits, "
            "dots, dashes and underscores, starting with a letter or digit"
        )


def seen_from_later(step: Path, record: Record) -> Record:
    """Return the record of a file in ``step`` as a later checkpoint's manifest lists it."""
    later = copy.copy(record)
    if not holder_of(record):
        later["file"] = f"../{step.name}/{record['file']}"
    return later


def holder_of(record: FileRecord) -> str | None:
    """Return the name of the earlier checkpoint that has this file, if one does."""
    return Path(record["file"]).parent.name or None


class Folder:
    """The checkpoint folder of a running job, created if need be and locked until ``close``."""

    def __init__(self, path: str | os.PathLike[str], keep: int = 2) -> None:
        self.path = Path(path).absolute()
        self._files, self._keep = RunFiles(self.path), max(1, keep)
        self._manifests: dict[Path, Manifest] = {}
        with writing(self.path):
            if (self.path / MANIFEST_FILE).exists() and is_checkpoint(self.path):
                raise CheckpointError(
                    f"{path} is a single checkpoint; give the folder that holds it, "
                    f"{self.path.parent}"
                )
            self._files.require_free("latest", "resume", *LOCK_FILES)
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = FolderLock(self.path)
            self._files.remove_scratch()

    def close(self) -> None:
        with suppress(CheckpointError, OSError):
            self._lock.confirm()
            self._files.remove_scratch()
        self._lock.release()

    def resume(self, verify: Callable[[Snapshot], None] = Snapshot.verify) -> Snapshot | None:
        """Return the newest whole checkpoint, or ``None`` if none was ever taken.

        ``verify`` raises ``DamagedError`` for a damaged one. Those are renamed out of the way,
        but only once an older one has proved whole.
        """
        damaged: dict[Path, DamagedError] = {}
        for path in list_candidates(self.path):
            try:
                snapshot = Snapshot.open(path)
                verify(snapshot)
            except DamagedError as error:
                damaged[path] = error
            else:
                self._adopt(snapshot, damaged)
                return snapshot
        if damaged:
            raise CheckpointError(
                f"no checkpoint in {self.path} is whole: {'; '.join(map(str, damaged.values()))}; "
                "restore the files from a copy, or use another folder to start afresh"
            )
        return None

    def begin(self) -> Path:
        """Return a new staging folder, for the ranks to write their files in."""
        self._lock.confirm()
        staging = self._files.scratch_path()
        with writing(staging):
            staging.mkdir()
        return staging

    def abandon(self, staging: Path) -> None:
        with suppress(CheckpointError):
            self._files.remove(staging.name)

    def commit(self, staging: Path, manifest: Manifest) -> Path:
        """Make ``staging`` the newest checkpoint, drop the surplus, and return its new path."""
        try:
            self._lock.confirm()
            if manifest.tag is not None:
                check_tag(manifest.tag)
            write_manifest(staging, manifest)
            step = self._next_step(manifest.clock)
            with writing(step):
                sync_folder(staging)
                staging.rename(step)
                sync_folder(self.path)
        except BaseException:
            self.abandon(staging)
            raise
        self._manifests[step] = manifest
        self._files.link("latest", step)
        if manifest.tag is not None:
            self._files.link(f"tags/{manifest.tag}", step)
        try:
            self._prune()
        except (CheckpointError, OSError) as error:
            logger.warning("older checkpoints are kept for now: %s", error)
        return step

    def _manifest_of(self, step: Path) -> Manifest:
        if step not in self._manifests:
            self._manifests[step] = read_manifest(step)
        return self._manifests[step]

    def _prune(self) -> None:
        """Remove the surplus, newest first, so that a kill leaves none without what it needs."""
        steps, (tags, damaged) = list_steps(self.path), list_tags(self.path, self._manifest_of)
        # A damaged one may be tagged, and its other files may yet be of use.
        whole = [step for step in steps if step not in damaged]
        kept = {*whole[: self._keep], *tags.values()}
        kept.update(step for step in whole if step.is_symlink() or holds_users_files(step))
        needed = {
            holder_of(record)
            for step in kept.intersection(whole)
            for record in self._manifest_of(step).files
        }
        for old in whole:
            if old not in kept and old.name not in needed:
                self._files.remove(old.name)
                del self._manifests[old]

    def mark_stopped(self, reason: str) -> None:
        """Write ``resume``, which tells a job script to run the job again."""
        with self._files.write("resume") as file:
            file.write(f"{reason}\n".encode())

    def mark_running(self) -> None:
        self._files.remove("resume")

    def _adopt(self, snapshot: Snapshot, damaged: dict[Path, DamagedError]) -> None:
        for path, error in damaged.items():
            logger.warning("%s; falling back to checkpoint %s", error, snapshot.path.name)
            with writing(path):
                if path.exists():
                    path.rename(path.with_name(f"damaged-{path.name}-{uuid.uuid4().hex[:6]}"))
        if not STEP.fullmatch(snapshot.path.name):
            return
        # Their tags go too, or they would name whichever step next takes such a name.
        for name in self._files.names("tags"):
            if (self.path / name).resolve().name in {path.name for path in damaged}:
                self._files.remove(name)
        # The last job may have been killed before it made the links, or a copy may lack them.
        self._files.link("latest", snapshot.path)
        for tag, step in list_tags(self.path, self._manifest_of)[0].items():
            if STEP.fullmatch(step.name) and step.parent == self.path:
                self._files.link(f"tags/{tag}", step)

    def _next_step(self, clock: int) -> Path:
        newest, repeat = next(map(order_of, list_steps(self.path)), (-1, 0))
        clock, repeat = (clock, 0) if clock > newest else (newest, repeat + 1)
        while True:
            step = self.path / (f"step-{clock:08d}" + f".{repeat:06d}" * bool(repeat))
            if not os.path.lexists(step):
                return step
            repeat += 1  # something of the user's has that name
