"""Opens the run that a job continues, which it only reads."""

import logging
from collections.abc import Callable
from functools import partial
from os import PathLike
from pathlib import Path

from mpips._checkpoint import Snapshot, open_model
from mpips._checkpoint.holding import hold
from mpips._checkpoint.lineage import has_finished
from mpips._checkpoint.lock import is_locked
from mpips._files import WriteError
from mpips._scheduler.catalog import Catalog
from mpips._transport.messages import VerifyShards

log = logging.getLogger("mpips")


def _held(new_scratch: Callable[[], Path], old: Snapshot) -> Snapshot:
    """A table is read only when it is declared, and the old run may have saved again by then."""
    is_running = is_locked(old.path.parent)
    try:
        return hold(old, old.manifest.files, new_scratch(), may_copy=is_running)
    except WriteError:
        if is_running:
            raise
        return old  # a copy of a large model would be dear, and nothing is about to drop it


def continue_run(
    catalog: Catalog, folder: str | PathLike[str], new_scratch: Callable[[], Path]
) -> Snapshot:
    """Have the job's tables start from the newest checkpoint in ``folder``."""
    old = open_model(partial(_held, new_scratch), folder)
    catalog.order(VerifyShards(old))
    catalog.begin_from(old, continues=True)
    log.info(f"continuing from {old.path}")
    if not has_finished(old):
        log.warning(
            f"the run in {old.path.parent} has not finished, so this one goes on from its clock "
            f"{old.manifest.clock}; run that job again first, if it has data left"
        )
    return old
