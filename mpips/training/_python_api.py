"""``mpips.train``: the ``mpips train`` command, for Python programs."""

import os
import weakref
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from mpips._answers.model import Model, load
from mpips._files import scratch_folder
from mpips._launcher import start_mpi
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
    shared = start_mpi().size > 1
    given = {"data": data, "out": out, **options}
    plan = ranks.on_all(lambda: KINDS[kind].command.resolve(given, needs_out=False))
    with ExitStack() as cleanup:
        if plan.job.out is None:
            folder = ranks.on_first(lambda: scratch_folder(cleanup, shared))
            plan = plan._replace(job=replace(plan.job, out=folder))
        with logging_to_stderr(plan.job.quiet):
            run_training(plan)
        model = ranks.on_all(lambda: _opened(plan.job.out))
        weakref.finalize(model, cleanup.pop_all().close)
    return model


def _opened(folder: Path) -> Model:
    """Return the model with its record read, since another rank may remove the folder first."""
    model = load(folder)
    _ = model._position, model._scorer
    return model
