"""Writing so that a failure or a kill leaves no half of a file."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mpips._files.ownership import scratch_name
from mpips.errors import CheckpointError


class WriteError(CheckpointError):
    """The filesystem refused a write; a later try may succeed."""


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure of the filesystem into an error that names ``path`` and the fix."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        fix = "free some space" if full else "use a writable folder that all nodes share"
        raise WriteError(
            f"cannot write {path}: {error.strerror or error}; {fix} (earlier saves are intact)"
        ) from error


def sync_folder(path: Path) -> None:
    """Make the names in ``path`` durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network filesystems cannot sync a folder, having no need to.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path, partial: Path | None = None) -> Iterator[Path]:
    """Give a file to write, which becomes ``path`` if all goes well."""
    # No job takes this name for its own scratch, so an export may go to a running job's folder.
    partial = partial or path.with_name(f"{scratch_name()}.mpips")
    with writing(path):
        try:
            yield partial
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
