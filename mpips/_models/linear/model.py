"""Linear models and factorization machines: what all their solvers share, and using a saved one."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from mpips._models.linear.classes import check_same_kind_of_labels, loss_for
from mpips._models.linear.losses import Doubles, Logistic, Softmax, listed, saved_loss
from mpips._models.linear.parameters import Parameters, rows_of
from mpips._models.linear.scores import rows_at_once, score
from mpips._models.linear.standard_units import PREFIX, StandardUnits
from mpips.errors import InputError
from mpips.training._application import (
    CONSTANT,
    MAY_CHANGE,
    Application,
    Metrics,
    Predicted,
    Scorer,
)

if TYPE_CHECKING:
    import mpips
    from mpips._checkpoint import SavedModel
    from mpips.data import Batch
    from mpips.training._job import Job, Source

log = logging.getLogger("mpips")

_MOST_IGNORED_GAIN = 0.0015  # of log loss; any more would stop a model that is still learning


@dataclass(frozen=True)
class LinearSettings:
    loss: str
    solver: str
    l1: float
    l2: float
    bias: bool
    lr: float | None = None
    batch_size: int | None = None
    positive: str | None = None
    loss_is_given: bool = field(default=False, metadata=MAY_CHANGE)
    """If not, more than two words as labels turn logistic loss into softmax."""


class LinearApplication(Application):
    """A solver declares the tables of ``model``, in the input's own units."""

    name = "linear"
    model: Parameters

    def __init__(self, ps: mpips.Worker, job: Job, settings: Any) -> None:
        super().__init__(ps, job, settings)
        self.loss = (
            saved_loss(self.inherited) if self.inherited else loss_for(ps, job.data, settings)
        )
        if ps.continued:
            check_same_kind_of_labels(job, self.inherited.get("words"))
        self.criterion = self.loss.criterion
        for source in filter(None, (job.test, job.valid)):
            # A wrong file should not cost an epoch.
            for batch in source.read():
                self.loss.targets(batch.labels, source, held_out=True)
                break
        if ps.rank == 0 and isinstance(self.loss, Logistic):
            log.info("label %r is negative and %r positive", *self.loss.classes)
        if ps.rank == 0 and isinstance(self.loss, Softmax):
            log.info("softmax over %d classes: %s", self.loss.outputs, listed(self.loss.classes))

    def score(self, source: Source) -> Metrics:
        return score(self.loss, lambda batch: self.model.margins(rows_of(batch)), source, self.ps)

    def least_gain(self, rows: float) -> float:
        # A few hundred rows hide the start of overfitting, so of two epochs that explain them
        # about equally well, to within a factor of e in likelihood, the earlier one is safer.
        return min(1 / rows, _MOST_IGNORED_GAIN) if self.loss.classes else 0

    def check_start(self, saved: SavedModel) -> None:
        """Raise if the model of --init-from has no weights yet, or has them for other classes."""
        state, folder = saved.states[0].get("app", {}), self.job.init_from
        if _unconverted_units(state):
            raise InputError(f"{folder} stopped in its first epoch; resume it before --init-from")
        # Two numbers may be spelled another way, as -1 and 1 for 0 and 1.
        by_name = state.get("words") or state.get("loss") == Softmax.name
        if by_name and saved_loss(state).classes != self.loss.classes:
            raise InputError(
                f"the classes of {folder}, or its positive one, are not those of this run; "
                "--init-from needs the same labels and the same --positive"
            )

    def loss_metrics(self, summed_loss: float, label_sums: Doubles) -> Metrics:
        """Return the mean loss of the rows with these sums, beside that of a constant."""
        if not label_sums[0]:
            raise InputError(f"all rows of {self.job.data} have a weight of 0")
        return {"loss": summed_loss / label_sums[0], CONSTANT: self.loss.constant_loss(label_sums)}

    def chosen_settings(self) -> dict[str, Any]:
        return {"loss": self.loss.name}

    def state_dict(self) -> dict[str, Any]:
        return self.loss.state_dict()


class Model(Scorer):
    def __init__(self, saved: SavedModel, settings: dict[str, Any], state: dict[str, Any]) -> None:
        super().__init__(saved, settings, state)
        self._loss = saved_loss(state)
        self.classes = self._loss.classes
        self._units = _unconverted_units(state)
        self._model = Parameters.saved_in(saved, PREFIX if self._units else "")

    def predict(self, source: Source, part: tuple[int, int] | None) -> Iterator[Predicted]:
        for batch in source.read(rows_at_once(self._loss), part=part):
            yield Predicted(self._loss.predictions(self._margins(batch)), batch.kept)

    def evaluate(self, source: Source) -> Metrics:
        return score(self._loss, self._margins, source)

    def _margins(self, batch: Batch) -> Doubles:
        rows = rows_of(batch)
        return self._model.margins(self._units.apply(rows) if self._units else rows)


def _unconverted_units(state: dict[str, Any]) -> StandardUnits | None:
    """Return a run's standard units, if it stopped before it had a model in any others."""
    return None if state.get("converted", True) else StandardUnits(**state["units"])
