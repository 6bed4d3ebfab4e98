"""Which run a folder's run continues, and whether that one had finished."""

from os import PathLike
from pathlib import Path

from mpips._checkpoint.listing import list_steps, split_link
from mpips._checkpoint.manifest import read_manifest
from mpips._checkpoint.snapshot import Snapshot
from mpips._files import is_run_file
from mpips._files.ownership import MANIFEST_FILE, is_checkpoint
from mpips.errors import CheckpointError


def run_folder(path: str | PathLike[str]) -> Path:
    """Return the folder of the run, given that or one of its checkpoints."""
    folder = split_link(path)[0]
    is_step = (folder / MANIFEST_FILE).exists() and is_checkpoint(folder)
    return folder.parent if is_step else folder


def require_apart(folder: str | PathLike[str], old: str | PathLike[str]) -> None:
    """Refuse to save where the old run is."""
    if Path(folder).resolve() == run_folder(old):
        raise CheckpointError(
            f"{folder} holds the run to continue from, which is only read; save in a new folder"
        )


def require_continued(own: Snapshot, folder: str | PathLike[str]) -> None:
    """Refuse to resume ``own`` in the belief that it continues ``folder``, if it does not."""
    origin = own.manifest.continued_from
    # The old run may have been moved or deleted since.
    if origin is None or (Path(origin).exists() and Path(origin) != run_folder(folder)):
        raise CheckpointError(
            f"{own.path.parent} already holds a run, which continues {origin or 'no other'} "
            f"and not {folder}; save in a new folder"
        )


def has_finished(saved: Snapshot) -> bool:
    """Return whether the run that saved this, perhaps as its best epoch, went on to its end."""
    folder = saved.path.parent
    if is_run_file(folder / "resume"):
        return False
    steps = list_steps(folder)
    if saved.path not in steps:  # it has been copied out of its run
        return saved.manifest.reason == "final" or saved.manifest.tag is not None
    try:
        return read_manifest(steps[0]).reason == "final"
    except CheckpointError:
        return False
