"""Writes and removes the files in a run's folder, and refuses to touch any other."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from mpips._files.ownership import OWN_SUFFIX, SCRATCH, is_run_file, scratch_name
from mpips._files.writing import replacing, sync_folder, writing
from mpips.errors import CheckpointError


class RunFiles:
    """A run's files, by their paths within ``folder``. A model's own must end in ``.mpips``."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)

    def require_free(self, *names: str) -> None:
        """Raise if a file with one of these names exists, and no run made it."""
        for name in names:
            if not self._is_free(name):
                raise CheckpointError(
                    f"{self.folder / name} was not made by mpips, which needs that name for a "
                    "file of its own; move the file, or use another folder (--out)"
                )

    @contextmanager
    def write(self, name: str) -> Iterator[BinaryIO]:
        """Give a file to write, which takes ``name`` once it is whole and on disk."""
        self.require_free(name)
        path = self.folder / name
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path, self._partial_for(name)) as partial, open(partial, "wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            sync_folder(path.parent)

    def append(self, name: str, content: bytes) -> None:
        """Add to the end of a file of the run, making it if need be."""
        self.require_free(name)
        with writing(self.folder / name), open(self.folder / name, "ab") as file:
            file.write(content)

    def remove(self, name: str) -> None:
        """Remove a file, link or checkpoint, if it is there."""
        self.require_free(name)
        path = self.folder / name
        with writing(path), suppress(FileNotFoundError):
            if path.is_symlink() or not path.is_dir():
                path.unlink()
            else:
                # Renamed first, so that a kill leaves no half-deleted checkpoint in view. NFS keeps
                # a file that a reader has open; the next job removes what is left.
                shutil.rmtree(path.rename(self.scratch_path()), ignore_errors=True)

    def names(self, subfolder: str) -> list[str]:
        """Return the names of the files in ``subfolder`` that a run made."""
        try:
            entries = sorted(os.listdir(self.folder / subfolder))
        except (FileNotFoundError, NotADirectoryError):
            return []
        names = (os.path.join(subfolder, entry) for entry in entries)
        return [name for name in names if is_run_file(self.folder / name)]

    def link(self, name: str, target: Path) -> None:
        """Have ``name`` lead to ``target``, unless it is taken or the filesystem has no links."""
        link, fresh = self.folder / name, self.scratch_path()
        if not self._is_free(name):
            return
        if not link.is_symlink() and link.is_dir():
            self.remove(name)
        try:
            link.parent.mkdir(exist_ok=True)
            fresh.symlink_to(os.path.relpath(target, link.parent))
            fresh.replace(link)
        except OSError:
            with suppress(CheckpointError):
                self.remove(name)  # it would lead to an older checkpoint

    def scratch_path(self) -> Path:
        """Return a new name for unfinished work, which ``remove_scratch`` clears."""
        return self.folder / scratch_name()

    def remove_scratch(self) -> None:
        """Remove what unfinished writes have left behind."""
        for name in filter(SCRATCH.fullmatch, os.listdir(self.folder)):
            with suppress(CheckpointError):
                self.remove(name)

    def _partial_for(self, name: str) -> Path | None:
        """A model's file may be large, so what a killed job leaves of it must be cleared."""
        return self.scratch_path() if name.endswith(OWN_SUFFIX) else None

    def _is_free(self, name: str) -> bool:
        return not os.path.lexists(self.folder / name) or is_run_file(self.folder / name)
