"""``mpips.train``: the ``mpips train`` command, for Python programs."""

import os
import shutil
import tempfile
import weakref
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from mpips._answers.model import Model, load
from mpips._checkpoint.files import writing
from mpips._models.kinds import KINDS
from mpips.training import _ranks as ranks
from mpips.training._options import OptionError
from mpips.training._progress import logging_to_stderr
from mpips.training._training import run_training


def train(kind: str, data: Any, out: str | os.PathLike[str] | None = None, **options: Any) -> Model:
    """Do what ``mpips train KIND`` does, and return the model as ``mpips.load`` would. Collective.

    ``data``, ``test`` and ``valid`` are paths, a pandas or Arrow table, or ``(X, y)``. Options are
    named as the flags, such as ``batch_size=64`` or ``text=["title", "body"]``. Without ``out``
    the run is in a temporary folder, which lasts as long as the model.
    """
    if kind not in KINDS:
        raise OptionError(f"{kind!r} is no kind of model; choose from {', '.join(KINDS)}")
    given = {"data": data, "out": out, **options}
    plan = ranks.on_all(lambda: KINDS[kind].command.resolve(given, needs_out=False))
    with ExitStack() as cleanup:
        if plan.job.out is None:
            folder = ranks.on_first(lambda: scratch_folder(cleanup))
            plan = plan._replace(job=replace(plan.job, out=folder))
        with logging_to_stderr(plan.job.quiet):
            run_training(plan)
        model = ranks.on_all(lambda: _opened(plan.job.out))
        weakref.finalize(model, cleanup.pop_all().close)
    return model


def scratch_folder(cleanup: ExitStack) -> Path:
    """Return a new folder that all ranks are likely to see, and that ``cleanup`` removes."""
    # Other nodes are likelier to see the current folder than this one's /tmp.
    shared = (comm := ranks.world()) and comm.size > 1
    parent = Path.cwd() if shared else Path(tempfile.gettempdir())
    with writing(parent):
        folder = Path(tempfile.mkdtemp(prefix="mpips-", dir=parent))
    cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
    return folder


def _opened(folder: Path) -> Model:
    """Return the model with its record read, since another rank may remove the folder first."""
    model = load(folder)
    _ = model._position, model._scorer
    return model
