"""``mpips.training.check_model``: what the loop relies on, tried on any model."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mpips._answers.model import Model as Trained
from mpips._files import scratch_folder
from mpips._launcher import start_mpi
from mpips._models.kinds import kind_of
from mpips._train import train
from mpips.errors import Preempted
from mpips.training import Model, Source
from mpips.training import _ranks as ranks
from mpips.training._plan import Plan
from mpips.training._reports import read_metrics
from mpips.training._training import run_training

_EPOCHS = 3
_ROUNDING = 1e-4


def check_model(
    model: str | type[Model], data: Any, held_out: Any, *, tolerance: float = 0.05, **options: Any
) -> list[str]:
    """Train ``model`` in several ways, and raise ``AssertionError`` if it breaks the contract.

    Give small ``data``, other rows that are ``held_out``, and ``options`` as for ``mpips.train``.
    Scores that should agree may differ by this share. Return the checks that applied. Collective.
    """
    world = start_mpi()
    with ExitStack() as cleanup:
        folder = ranks.on_first(lambda: scratch_folder(cleanup, world.size > 1))
        trial = _Trial(kind_of(model), data, held_out, folder, tolerance, options)
        refused = trial.plan("unused").unsupported
        checks = [check for check, needs in _CHECKS if needs not in refused]
        for check in checks:
            check(trial)
        world.Barrier()
    return [check.__name__.strip("_") for check in checks]


class _Trial:
    def __init__(
        self, kind: Any, data: Any, held_out: Any, folder: Path, tolerance: float, options: Any
    ) -> None:
        self.kind, self.data, self.held_out, self.folder = kind, data, held_out, folder
        self.tolerance, self.options = tolerance, {"epochs": _EPOCHS, "quiet": True, **options}

    def plan(self, name: str) -> Plan:
        return Plan(self.kind, {"data": self.data, "out": self.folder / name, **self.options})

    def train(self, name: str, **options: Any) -> Trained:
        return train(self.kind, self.data, self.folder / name, **self.options | options)

    @cached_property
    def usual(self) -> Trained:
        return self.train("usual", test=self.held_out)

    @cached_property
    def first_epoch(self) -> tuple[str, float]:
        """The name of the first metric of ``end_epoch``, and its value in a new run."""
        name = next(iter(self.usual._record.last_metrics or {}))
        return name, read_metrics(self.folder / "usual")[0][name]

    def require_like(self, model: Trained, scores: dict[str, Any], share: float, why: str) -> None:
        """Require ``model`` to have these held-out ``scores``, but for this ``share`` of them."""
        found = model.evaluate(self.held_out)
        name = self.criterion(found)
        if not abs(found[name] - scores[name]) <= share * abs(scores[name]):
            raise AssertionError(f"{why} ({name} {found[name]:.6g}, not {scores[name]:.6g})")

    def criterion(self, scores: dict[str, Any]) -> str:
        declared = self.usual._trained.criterion
        numbers = (name for name, value in scores.items() if isinstance(value, float))
        return declared if declared in scores else next(numbers)


def _summary(model: Trained) -> dict[str, Any]:
    assert model.summary is not None
    return model.summary


def _scores_alike_when_saved(trial: _Trial) -> None:
    why = "the saved model scores unlike the live one; save all it needs, and read that in open()"
    trial.require_like(trial.usual, _summary(trial.usual)["test"], _ROUNDING, why)


def _predicts_alike_in_shares(trial: _Trial) -> None:
    whole, *shares = (
        [block.values for block in trial.usual._predict(Source.of(trial.held_out), part)]
        for part in (None, (0, 2), (1, 2))
    )
    why = "a row's prediction depends on the rows that it is read with"
    joined = np.concatenate(shares[0] + shares[1])
    np.testing.assert_allclose(joined, np.concatenate(whole), _ROUNDING, _ROUNDING, err_msg=why)


def _resumes(trial: _Trial) -> None:
    plan = trial.plan("stopped")
    usual_steps = plan.model.steps

    def steps(model: Model, epoch: int) -> Iterator[tuple[int, float]]:
        for step, done in enumerate(usual_steps(model, epoch)):
            if (epoch, step, model.run.ps.rank) == (1, 0, 0):
                os.kill(os.getpid(), signal.SIGUSR1)
            yield done

    plan.model = type("Stopping", (plan.model,), {"steps": steps})
    with suppress(Preempted):
        run_training(plan)
    resumed, usual = trial.train("stopped"), _summary(trial.usual)
    if (rows := _summary(resumed)["rows_seen"]) != usual["rows_seen"]:
        raise AssertionError(
            f"a resumed run has seen {rows} rows, not {usual['rows_seen']}; "
            "if steps() begins an epoch anew, set resumes_mid_epoch = False"
        )
    why = "a resumed run ends elsewhere; save its state, and take that from run.earlier in setup()"
    trial.require_like(resumed, usual["test"], trial.tolerance, why)


def _keeps_its_best_epoch(trial: _Trial) -> None:
    model = trial.train("validated", valid=trial.held_out)
    why = "the best epoch scores differently once it is saved"
    trial.require_like(model, _summary(model)["valid"], _ROUNDING, why)


def _starts_again(trial: _Trial) -> None:
    if not trial.plan("refitted").model.validates:
        return
    summary = _summary(trial.train("refitted", valid_share=0.2, refit=True))
    again = read_metrics(trial.folder / "refitted")[-summary["validation"]["refit_epochs"]]
    name, first = trial.first_epoch
    if abs(again[name] - first) > trial.tolerance * abs(first):
        raise AssertionError(
            f"a second start begins unlike a first ({name} {again[name]:.6g}, not {first:.6g}); "
            "forget in reset() all that training has changed"
        )


def _goes_on_by(option: str) -> Callable[[_Trial], None]:
    def check(trial: _Trial) -> None:
        name, first = trial.first_epoch
        progress = _summary(trial.usual)[name] - first
        trial.train(option, **{option: trial.folder / "usual"})
        new = read_metrics(trial.folder / option)[0][name]
        # Whichever way the metric improves, it must be on the trained model's side.
        if (
            abs(progress) > trial.tolerance * abs(first)
            and (new - first) / progress < trial.tolerance
        ):
            raise AssertionError(f"with {option}= it begins as if untrained ({name} {new:.6g})")

    check.__name__ = f"goes_on_by_{option}"
    return check


_CHECKS = (
    (_scores_alike_when_saved, None),
    (_predicts_alike_in_shares, None),
    (_resumes, None),
    (_keeps_its_best_epoch, "valid"),
    (_starts_again, "valid_share"),
    (_goes_on_by("continue_from"), "continue_from"),
    (_goes_on_by("init_from"), "init_from"),
)
"""Each with the option without which it does not apply."""
