"""Which checkpoints a folder holds. Their manifests say so; links are a convenience."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from mpips._checkpoint.files import DamagedError, unreadable
from mpips._checkpoint.manifest import Manifest, read_manifest
from mpips._files.ownership import MANIFEST_FILE, STEP, is_checkpoint
from mpips.errors import CheckpointError


def order_of(step: Path) -> tuple[int, int]:
    match = STEP.fullmatch(step.name)
    return (int(match[1]), int(match[2] or 0)) if match else (-1, 0)


def _entries(folder: Path) -> list[Path]:
    """Unlike ``glob``, this never takes a folder that cannot be listed for an empty one."""
    try:
        return [folder / name for name in sorted(os.listdir(folder))]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise CheckpointError(f"cannot list {folder}: {error.strerror}") from error


def list_steps(folder: Path) -> list[Path]:
    """Return the checkpoints in ``folder``, newest first."""
    named = [path for path in _entries(folder) if STEP.fullmatch(path.name)]
    try:
        return sorted(filter(is_checkpoint, named), key=order_of, reverse=True)
    except OSError as error:
        raise unreadable(Path(error.filename), error) from error


def list_candidates(folder: Path) -> list[Path]:
    """Return every checkpoint that ``folder`` claims to hold, even if deleted, newest first."""
    steps = list_steps(folder)
    latest = folder / "latest"
    if latest.is_symlink():
        named = folder / latest.readlink().name
        if order_of(named) > (order_of(steps[0]) if steps else (-1, 0)):
            return [named, *steps]
    # A copy that followed links has a real folder there.
    elif not steps and (latest / MANIFEST_FILE).exists() and is_checkpoint(latest):
        return [latest]
    return steps


def list_tags(
    folder: Path, read: Callable[[Path], Manifest] = read_manifest
) -> tuple[dict[str, Path], list[Path]]:
    """Return the checkpoint that each tag names, and those whose tag cannot be read.

    A tag names the newest checkpoint that was saved with it. A link adds what no manifest says: a
    checkpoint that is lost or damaged, or one that the user has tagged.
    """
    tags: dict[str, Path] = {}
    damaged = []
    for link in _entries(folder / "tags"):
        step = folder / link.readlink().name if link.is_symlink() else link
        if STEP.fullmatch(step.name) or (step / MANIFEST_FILE).exists():
            tags[link.name] = step
    for step in list_steps(folder):
        try:
            tag = read(step).tag
        except DamagedError:
            damaged += [step] * step.exists()  # or a running job has just dropped it
            continue
        if tag is not None:
            tags[tag] = max(step, tags.get(tag, step), key=order_of)
    return dict(sorted(tags.items())), damaged


def split_link(path: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """Return the folder and tag that ``RUN/tags/TAG`` or ``RUN/latest`` means, linked or not."""
    given = Path(path).absolute()
    given = given.parent if given.name == MANIFEST_FILE else given
    if given.parent.name == "tags" and list_steps(given.parents[1]):
        return given.parents[1].resolve(), given.name
    if given.name == "latest" and list_steps(given.parent):
        return given.parent.resolve(), None
    return given.resolve(), None


def locate(dir: str | os.PathLike[str], tag: str | None = None) -> Path:
    """Return the folder of the checkpoint that ``load`` opens."""
    folder, linked_tag = split_link(dir)
    if not folder.is_dir():
        raise CheckpointError(f"{dir} is not a folder; give the checkpoint folder of a run")
    if (tag := linked_tag if tag is None else tag) is not None:
        return _tagged(folder, tag, *list_tags(folder))
    if (folder / MANIFEST_FILE).exists() and is_checkpoint(folder):
        return folder
    if not (candidates := list_candidates(folder)):
        raise CheckpointError(f"{dir} holds no checkpoint; give the folder of a run that has saved")
    return candidates[0]


def _tagged(folder: Path, tag: str, tags: dict[str, Path], damaged: Sequence[Path]) -> Path:
    found = tags.get(tag)
    is_linked = (folder / "tags" / tag).resolve() == found
    if damaged and not is_linked and (found is None or order_of(damaged[0]) > order_of(found)):
        return damaged[0]  # it may be the one, and opening it says what is wrong
    if found is None:
        known = f"its tags are {', '.join(tags)}" if tags else "it has no tags"
        raise CheckpointError(f"{folder} has no checkpoint tagged {tag!r}; {known}")
    return found
