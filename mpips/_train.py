"""``mpips.train``: the ``mpips train`` command, for Python programs."""

import os
import weakref
from contextlib import ExitStack
from copy import copy
from pathlib import Path
from typing import Any

from mpips import training
from mpips._answers.model import Model, load
from mpips._files import scratch_folder
from mpips._launcher import start_mpi
from mpips._models.kinds import kind_of
from mpips.training import _ranks as ranks
from mpips.training._plan import Plan
from mpips.training._progress import logging_to_stderr
from mpips.training._training import run_training


def train(
    kind: str | type[training.Model],
    data: Any,
    out: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Model:
    """Do what ``mpips train KIND`` does, and return the model as ``mpips.load`` would. Collective.

    ``kind`` is a name such as "linear", or your own subclass of ``mpips.training.Model``.
    ``data``, ``test`` and ``valid`` are paths, a pandas or Arrow table, or ``(X, y)``. Options are
    named as the flags, such as ``batch_size=64`` or ``text=["title", "body"]``. Without ``out``
    the run is in a temporary folder, which lasts as long as the model.
    """
    with ExitStack() as cleanup:
        model = _trained(kind, {"data": data, "out": out, **options}, cleanup)
        weakref.finalize(model, cleanup.pop_all().close)
    return model


def train_in_memory(kind: str | type[training.Model], data: Any, options: dict[str, Any]) -> Model:
    """As ``train``, but the run's folder is gone when it returns."""
    with ExitStack() as cleanup:
        model = _trained(kind, {"data": data, **options}, cleanup)
        return ranks.on_all(lambda: copy(model))


def _trained(kind: str | type[training.Model], given: dict[str, Any], cleanup: ExitStack) -> Model:
    shared = start_mpi().size > 1
    plan = ranks.on_all(lambda: Plan(kind_of(kind), given, needs_out=False))
    settings = plan.settings
    settings.out = settings.out or ranks.on_first(lambda: scratch_folder(cleanup, shared))
    with logging_to_stderr(settings.quiet):
        run_training(plan)
    return ranks.on_all(lambda: _opened(settings.out, plan.kind))


def _opened(folder: Path, kind: type[training.Model]) -> Model:
    """Return the model with its reports read, since another rank may remove the folder first."""
    model = load(folder, model=kind)
    _ = model._trained, model.summary
    return model
