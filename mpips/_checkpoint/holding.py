"""Keeps a checkpoint's files readable for a job, although the checkpoint may be dropped."""

import os
import shutil
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from mpips._checkpoint.files import FileRecord, unreadable
from mpips._checkpoint.names import NamesFile
from mpips._checkpoint.snapshot import Snapshot
from mpips._files import writing


def hold(
    snapshot: Snapshot, records: Iterable[FileRecord], scratch: Path, may_copy: bool = True
) -> Snapshot:
    """Return ``snapshot`` as it is read from ``scratch``, where these files of it are put."""
    held = scratch / snapshot.path.name
    with writing(held):
        held.mkdir()
    for record in records:
        _hold(snapshot.path / record["file"], held / record["file"], may_copy)
    return replace(snapshot, held_in=held)


def hold_names(files: Sequence[NamesFile], scratch: Path) -> list[NamesFile]:
    """Return the files, put in ``scratch`` so that they outlive their checkpoint."""
    held = []
    for folder, record in files:
        held.append(NamesFile(scratch, record.copy()))
        name = held[-1].record["file"] = f"held-{uuid.uuid4().hex}.h5"
        _hold(folder / record["file"], scratch / name, may_copy=True)
    return held


def _hold(source: Path, target: Path, may_copy: bool) -> None:
    with writing(target):
        target.parent.mkdir(exist_ok=True)
        try:
            try:
                os.link(source, target)
            except OSError:  # another filesystem; or BeeGFS, with no hard links between folders
                if not may_copy:
                    raise
                shutil.copyfile(source, target)
        except FileNotFoundError as error:
            raise unreadable(source, error) from error
