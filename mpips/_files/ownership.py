"""Which files a run has made.

A file is known by its name together with its content, and not from a list kept beside it. So the
answer holds for folders of every release, and for copies that lack links or hidden files.
"""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path

MANIFEST_FILE = "checkpoint.h5"
MANIFEST_MARK = b"mpips checkpoint"
STEP = re.compile(r"step-(\d+)(?:\.(\d+))?")
SCRATCH = re.compile(r"\.partial-[0-9a-f]{12}")
OWN_SUFFIX = ".mpips"
"""Ends the name of any file that a model keeps beside its checkpoints."""

_PART_OF_A_STEP = re.compile(r"(shard|worker|names-\d{5,})-\d{5,}\.h5")
_LINK_TARGET = re.compile(rf"(damaged-)?{STEP.pattern}(-[0-9a-f]{{6}})?")
_STOP_REASON = re.compile(rb"(SIG[A-Z0-9]+|time limit)\n")
_PLOT_MARK = b"tEXtSoftware\0mpips"
_LONGEST_REPORT = 1 << 26


def scratch_name() -> str:
    return f".partial-{os.urandom(6).hex()}"


def is_run_file(path: str | os.PathLike[str]) -> bool:
    """Return whether a run made this file, link or checkpoint. One that cannot be read is not."""
    folder, name = os.path.split(path)
    if name.endswith(OWN_SUFFIX) or SCRATCH.fullmatch(name):
        return True
    test = _TESTS.get(name)
    if _LINK_TARGET.fullmatch(name):
        test = is_checkpoint
    elif name == MANIFEST_FILE or _PART_OF_A_STEP.fullmatch(name):
        test = _lies_in_a_checkpoint
    elif os.path.basename(folder) == "tags":
        test = _is_link
    try:
        return test is not None and test(Path(path))
    except (OSError, ValueError, RecursionError):
        return False


def is_checkpoint(folder: Path) -> bool:
    """Return whether ``folder`` is a checkpoint, whole or damaged. Raise if it cannot be listed."""
    try:
        names = os.listdir(folder)
    except (NotADirectoryError, FileNotFoundError):
        return False
    if not names:  # a copy that was cut short
        return bool(re.match(r"step-\d{8}", folder.name))
    if any(map(_PART_OF_A_STEP.fullmatch, names)):
        return True
    return MANIFEST_FILE in names and _head(folder / MANIFEST_FILE).startswith(MANIFEST_MARK)


def holds_users_files(checkpoint: Path) -> bool:
    """Return whether somebody has put a file of their own, such as an export, in a checkpoint."""
    names = set(os.listdir(checkpoint)) - {MANIFEST_FILE}
    return not all(map(_PART_OF_A_STEP.fullmatch, names))


def _lies_in_a_checkpoint(path: Path) -> bool:
    folder = path.resolve().parent
    return bool(_LINK_TARGET.fullmatch(folder.name)) or _head(folder / MANIFEST_FILE).startswith(
        MANIFEST_MARK
    )


def _is_link(path: Path) -> bool:
    """A copy has the link, what it led to, or its text as a file."""
    if path.is_dir() and not path.is_symlink():
        return is_checkpoint(path) and not holds_users_files(path)
    target = os.readlink(path) if path.is_symlink() else _head(path).decode()
    if not _LINK_TARGET.fullmatch(os.path.basename(target)):
        return False
    run = path.parent / ".." if path.parent.name == "tags" else path.parent
    step = path.parent / target
    return step.parent.resolve() == run.resolve() and (is_checkpoint(step) or not step.exists())


def _head(path: Path, size: int = 512) -> bytes:
    if not path.is_file():  # opening a pipe would block
        raise ValueError(path)
    with open(path, "rb") as file:
        return file.read(size)


def _has_keys(text: bytes, *keys: str) -> bool:
    return isinstance(record := json.loads(text), dict) and record.keys() >= {*keys}


def _is_metrics(path: Path) -> bool:
    first_line = _head(path, 1 << 20).partition(b"\n")[0]
    if not first_line:  # earlier releases began with an empty file
        return path.stat().st_size == 0 and _has_been_locked(path.parent)
    return _has_keys(first_line, "epoch", "rows_seen", "seconds")


def _has_been_locked(folder: Path) -> bool:
    return (folder / ".flock").exists() or any(map(is_checkpoint, folder.glob("step-*")))


_TESTS: dict[str, Callable[[Path], bool]] = {
    "latest": _is_link,
    "resume": lambda path: bool(_STOP_REASON.fullmatch(_head(path))),
    "metrics.jsonl": _is_metrics,
    "summary.json": lambda path: _has_keys(
        _head(path, _LONGEST_REPORT), "rows_seen", "seconds", "workers"
    ),
    "plot.png": lambda path: _PLOT_MARK in _head(path),
    ".lock": lambda path: _head(path)[:10] in (b"", b'{"token": '),
    ".flock": lambda path: not _head(path),
}
