"""Files and folders outside a run."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from mpips._files.ownership import is_run_file
from mpips._files.writing import replacing, writing
from mpips.errors import InputError


@contextmanager
def output_file(path: Path, inputs: Iterable[str | os.PathLike[str]] = ()) -> Iterator[Path]:
    """Give a file to write, which then replaces the one that the user named as an output.

    It is refused if that holds a part of any run, or is one of the run's ``inputs``.
    """
    if path.exists():
        if path.name != "plot.png" and is_run_file(path):
            raise InputError(f"{path} is part of a checkpoint or its run; write to another file")
        for given in inputs:
            if _is_or_was(path, Path(given)):
                raise InputError(f"{path} is an input of the run; write to another file")
    with replacing(path) as partial:
        yield partial


@contextmanager
def companion_file(path: Path, mark: bytes) -> Iterator[Path]:
    """As ``output_file``, for one that is named after an output and begins with ``mark``.

    The user did not choose its name, so it replaces only a file with the same mark.
    """
    with writing(path):
        if os.path.lexists(path):
            with path.open("rb") as file:
                if file.read(len(mark)) != mark:
                    raise InputError(f"{path} exists already; move it, or write to another name")
    with replacing(path) as partial:
        yield partial


def _is_or_was(path: Path, given: Path) -> bool:
    """A run may have been moved or copied together with its data, whose old path it knows."""
    try:
        same_size = path.stat().st_size == given.stat().st_size
        return path.samefile(given) or (path.name == given.name and same_size)
    except OSError:
        return path.name == given.name


def write_new(path: Path, content: bytes) -> None:
    """Write a file whose name the user did not choose, and so never over another."""
    with writing(path):
        if not os.path.lexists(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as partial:
                partial.write_bytes(content)
        elif path.stat().st_size != len(content) or path.read_bytes() != content:
            raise InputError(f"{path} exists already; move it, or use another folder (--out)")


def scratch_folder(cleanup: ExitStack, shared: bool) -> Path:
    """Return a new folder that ``cleanup`` removes. Other nodes should see a ``shared`` one."""
    # They are likelier to see the current folder than this node's /tmp.
    parent = Path.cwd() if shared else Path(tempfile.gettempdir())
    with writing(parent):
        folder = Path(tempfile.mkdtemp(prefix="mpips-", suffix=".mpips", dir=parent))
    cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
    return folder
