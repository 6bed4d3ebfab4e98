"""Linear models trained batch by batch: FTRL, Adagrad and SGD."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

import mpips
from mpips._kernels.models.sparse_model import SparseRows
from mpips._models.linear.losses import Doubles, Floats, Logistic, Squared, total
from mpips._models.linear.model import LinearApplication
from mpips._models.linear.parameters import BIAS_KEY, Fetched, Parameters, rows_of
from mpips._models.linear.sample import FirstRows, Sample
from mpips._models.linear.staleness import Staleness, batch_size_among
from mpips._models.linear.standard_units import PREFIX, StandardUnits
from mpips._models.linear.step_sizes import (
    ScaledFTRL,
    adaptive_steps,
    batch_size_for,
    constant_steps,
)
from mpips.errors import InputError
from mpips.initializers import Constant
from mpips.training._application import Metrics
from mpips.training._fetching import with_rows
from mpips.training._validation import PLENTY_OF_ROWS

if TYPE_CHECKING:
    from mpips._checkpoint import SavedModel
    from mpips.data import Batch
    from mpips.training._job import Job

log = logging.getLogger("mpips")

_LARGEST_SQUARABLE = 1e17  # the servers sum squared gradients in float32
_LARGEST_FLOAT = 1e36
_DIVERGED_LOSS_RATIO = 100
_MOST_DROPOUT = 0.15
_CREEP = 0.002  # of the log loss before training


class OnlineLinear(LinearApplication):
    """Steps are taken on ``trained``. That is ``model`` itself, unless there are ``units``."""

    default_epochs = 5
    validates = True
    has_factors = False

    def __init__(self, ps: mpips.Worker, job: Job, settings: Any) -> None:
        super().__init__(ps, job, settings)
        first = FirstRows.of(job.data)
        self._earlier_passes = _earlier_passes(ps)
        # The values of a table's columns have been scaled as they should be by its reader.
        self._is_prepared = job.columns is not None
        self.units = self._choose_units(first)
        self._is_converted = self.inherited.get("converted", not self.units)
        # The optimizer's state is of the step sizes that the first day's rows called for.
        saved = self.inherited.get("sample")
        sample = Sample(**saved) if saved else Sample.of(first, self._features(first.batch))
        self.sample = sample

        regression = isinstance(self.loss, Squared)
        # Regression starts from the mean, which small steps would take long to reach.
        self._start = sample.label_mean if settings.bias and regression else 0
        error = math.hypot(sample.label_std, sample.label_mean - self._start)
        self.spread = error if regression and error else 1
        alone = settings.batch_size or batch_size_for(sample, self.loss.outputs)
        self.batch_size = settings.batch_size or batch_size_among(ps.size, alone, sample)
        self.staleness = self._choose_staleness(self.batch_size)
        self._choose_steps(alone)
        if ps.continued:
            self._check_penalties(ps.continued[0]["run"]["settings"])

        self.model = self.trained = self.declare(PREFIX if self.units else "")
        if self.units:
            self.model = Parameters(*map(self._converted_table, vars(self.trained).values()))
        self.tables = self.model.tables + (self.trained.tables if self.units else [])

        # The rows seen so far, then their label sums. Each old worker's go to one new worker.
        nothing = self.loss.targets(np.empty(0, np.float32), job.data)
        self._sums = np.append(0, self.loss.label_sums(nothing, None))
        for state in ps.restored[ps.rank :: ps.size]:
            self._sums += state["app"].get("sums", 0)
        if ps.rank == 0:
            self._log_choices()

    def _choose_units(self, first: FirstRows) -> StandardUnits | None:
        if self.inherited or self._is_prepared:
            saved = self.inherited.get("units")
            return StandardUnits(**saved) if saved else None
        return StandardUnits.of(
            self.ps,
            self.job.data,
            first,
            has_bias=self.settings.bias,
            has_penalty=bool(self.settings.l1 or self.settings.l2),
            has_factors=self.has_factors,
        )

    def _choose_staleness(self, batch_size: int) -> Staleness:
        if self.inherited:  # FTRL's state holds its values only at the rate that made them
            return Staleness(**self.inherited.get("staleness", {}))
        others = self.ps.size - 1
        steps = 0 if isinstance(self.job.consistency, mpips.BSP) else others
        return Staleness(steps, others * batch_size)

    def _choose_steps(self, batch_size: int) -> None:
        sample, solver, lr = self.sample, self.settings.solver, self.settings.lr
        outputs = self.loss.outputs
        per_feature = sample.uneven and not self._is_prepared
        has_plenty = isinstance(self.loss, Logistic) and sample.rows >= PLENTY_OF_ROWS
        self._is_patient = has_plenty and solver == "ftrl" and not self.has_factors
        if self.inherited:
            self._is_patient = self.inherited.get("patient", False)
            # A run that did not record this is from when sgd had one rate for all features.
            per_feature = self.inherited.get("per_feature", per_feature and solver != "sgd")
        if solver == "sgd":
            at_once = max(batch_size, self.staleness.rows)
            steps = constant_steps(sample, lr, self.loss, at_once, per_feature, bool(self.units))
        else:
            caution = self.staleness.linear_caution(sample)
            steps = adaptive_steps(
                sample, solver, lr, outputs, self.spread, per_feature, self._is_patient, caution
            )
        self.step_sizes, self._bias_steps = steps
        sparse_classes = outputs > 1 and not (self.units or per_feature)
        self._dropout = min(sample.unseen, _MOST_DROPOUT) if sparse_classes else 0
        # Dropout lets the loss creep down for dozens of epochs, each of them long on large data.
        self._creeps = bool(self._dropout) and sample.rows >= PLENTY_OF_ROWS
        # The loss of factors can stay level for a while, and only then begin to fall.
        self.gains_dwindle = self._creeps and not self.has_factors

    def _check_penalties(self, old: dict[str, Any]) -> None:
        """Refuse penalties that the old run's optimizer state, or its units, cannot serve."""
        before, now = (old["l1"], old["l2"]), (self.settings.l1, self.settings.l2)
        kinds = {type(self.step_sizes.optimizer(*penalties)) for penalties in (before, now)}
        if len(kinds) > 1 or (self.units and any(now) and not any(before)):
            raise InputError(
                f"{self.job.continue_from} was trained with {'a' if any(before) else 'no'} "
                "penalty, and its optimizer state suits no other way; leave out --l1 and --l2, "
                "or start from that model with --init-from"
            )

    def declare(self, prefix: str) -> Parameters:
        """Declare the tables to train, whose names start with ``prefix``."""
        ps, settings, dim = self.ps, self.settings, self.loss.outputs
        options = self.job.table_options(mpips.ASP())
        optimizer = self.step_sizes.optimizer(settings.l1, settings.l2)
        tables = Parameters(ps.table(f"{prefix}weights", dim, optimizer=optimizer, **options))
        if settings.bias:
            tables.bias = ps.table(
                f"{prefix}bias",
                dim,
                optimizer=self._bias_steps.optimizer(),
                init=Constant(self._start) if self._start else None,
                consistency=options["consistency"],
            )
        return tables

    def _converted_table(self, trained: mpips.Table | None) -> mpips.Table | None:
        """Declare a table's twin in the input's units, where large terms must cancel precisely."""
        if trained is None:
            return None
        keys = None if trained is self.trained.bias else self.job.key_range
        name = trained.name.removeprefix(PREFIX)
        return self.ps.table(name, trained.dim, "float64", key_range=keys)

    def _log_choices(self) -> None:
        steps = self.step_sizes
        if self.units:
            count = len(self.units.keys)
            log.info("standardising %d numeric features; the model is saved in their units", count)
        scaled = " in each feature's own scale" if steps.per_feature else ""
        log.info(
            "%s: --lr %.3g%s, --batch-size %d", steps.solver, steps.lr, scaled, self.batch_size
        )

    def least_gain(self, rows: float) -> float:
        return _CREEP * math.log(self.loss.outputs) if self._creeps else super().least_gain(rows)

    def warm_start(self, saved: SavedModel) -> None:
        self.check_start(saved)
        self.copy_tables(saved, self.model.tables)
        if self.units:
            self.ps.barrier()
            self.units.inverse().convert(self.ps, self.model, self.trained)
            self._is_converted = True

    def restart(self) -> None:
        super().restart()
        self._is_converted = not self.units
        self._weigh_penalties(passes=1)

    def steps(self, epoch: int) -> Iterator[tuple[int, float]]:
        if (passes := max(epoch + 1, self._earlier_passes)) > 1:
            self._weigh_penalties(passes)

        def fetch(batch: Batch) -> Fetched:
            rows = self._features(self._thinned(batch, epoch) if self._dropout else batch)
            return self.trained.fetch(rows)

        # Factors multiply each other, and a constant rate does not fall when the model swings.
        bears_delay = not self.has_factors and self.settings.solver != "sgd"
        for batch, fetched in with_rows(self, epoch, fetch, bears_delay):
            targets = self.loss.targets(batch.labels, self.job.data)
            self._sums[0] += len(batch)
            self._sums[1:] += self.loss.label_sums(targets, batch.weights)
            with self.ps.grouped():
                loss = self.learn(fetched, targets, batch.weights, epoch)
            yield len(batch), loss

    def _weigh_penalties(self, passes: int) -> None:
        """FTRL weighs its penalty against the losses of all passes so far. Collective."""
        l1, l2 = self.settings.l1 * passes, self.settings.l2 * passes
        if l1 or l2:
            self.ps.retune(self.trained.weights, self.step_sizes.optimizer(l1, l2))

    def _features(self, batch: Batch) -> SparseRows:
        rows = rows_of(batch)
        return self.units.apply(rows) if self.units else rows

    def _thinned(self, batch: Batch, epoch: int) -> Batch:
        """Leave out as many values as new rows will have unknown, so that none is relied on."""
        # Seeded by the batch, so that a resumed run draws what an unbroken one does.
        random = np.random.default_rng([self.job.seed, epoch, int(batch.keys.sum())])
        kept = random.random(len(batch.values), np.float32) >= self._dropout
        return replace(batch, values=batch.values * kept / np.float32(1 - self._dropout))

    def learn(
        self, fetched: Fetched, targets: NDArray[Any], weights: Floats | None, epoch: int
    ) -> float:
        """Take a step on a batch, and return its summed loss from before the step."""
        return self.push_linear(fetched.rows, fetched.linear_margins(), targets, weights)[0]

    def push_linear(
        self, rows: SparseRows, margins: Doubles, targets: NDArray[Any], weights: Floats | None
    ) -> tuple[float, Floats]:
        """Step the weights and the bias; return the summed loss and each row's slopes."""
        losses, slopes = self.loss.losses_and_slopes(margins, targets)
        if weights is not None:
            slopes *= weights[:, None]
        loss, bias_gradient = total(losses, weights), slopes.sum(0, np.float64, keepdims=True)
        if not np.abs(bias_gradient).max() < _LARGEST_SQUARABLE:
            raise self._diverged(f"a batch's loss is {loss:.3g}")
        # With many classes, a bound costs far less than a look at the whole gradient.
        has_classes = self.loss.outputs > 1
        bound = float(np.abs(slopes).max()) * rows.absolute_sum() if has_classes else math.inf
        self.push(self.trained.weights, rows, rows.gradient(slopes), bound=bound)
        if self.trained.bias is not None:
            self.trained.bias.push_async(BIAS_KEY, bias_gradient.astype(np.float32))
        return loss, slopes

    def push(
        self,
        table: mpips.Table,
        rows: SparseRows,
        gradient: NDArray[Any],
        chosen: Any = slice(None),
        bound: float = math.inf,
    ) -> None:
        """Push the ``chosen`` keys' rows of ``gradient``, unless they would overflow.

        No number in ``gradient`` is larger than ``bound``.
        """
        limit = _LARGEST_SQUARABLE
        if self.step_sizes.per_feature:
            gradient, limit, bound = ScaledFTRL.pushed(gradient, rows), _LARGEST_FLOAT, math.inf
        if not (
            bound < limit or -limit < gradient.min(initial=0) <= gradient.max(initial=0) < limit
        ):
            worst = np.unravel_index(np.abs(gradient).argmax(), gradient.shape)
            raise self._diverged(f"the gradient of feature {rows.keys[worst[0]]} overflows")
        table.push_async(rows.keys[chosen], gradient[chosen])

    def end_epoch(self, epoch: int, rows: int, loss: float) -> Metrics:
        metrics = {"loss": loss / rows}
        seen, sums = np.split(self.ps.allreduce(self._sums), [1])
        if seen[0]:
            metrics = self.loss_metrics(loss / rows * seen[0], sums)
        self._check_loss(metrics["loss"])
        if self.units and self.job.is_bounded:
            self._is_converted = False
            for twin in self.model.tables:
                self.ps.clear(twin)
        if self.units:
            self.units.convert(self.ps, self.trained, self.model)
            self._is_converted = True
        return metrics

    def _check_loss(self, mean: float) -> None:
        classes = self.loss.classes
        untrained = math.log(len(classes)) if classes else self.spread**2 / 2
        if mean > _DIVERGED_LOSS_RATIO * untrained:
            sign = f"the mean loss is {mean:.3g}, against {untrained:.3g} before training"
            if self.settings.lr or self.settings.solver == "sgd":
                raise self._diverged(sign)
            # The chosen steps are bounded, so the cause lies in rows unlike the first ones.
            if self.ps.rank == 0:
                log.warning("%s; look for outliers in %s", sign, self.job.data)

    def _diverged(self, sign: str) -> InputError:
        return InputError(
            f"training diverged: {sign}. The learning rate is too high or the values are too "
            f"large: try a new --out with --lr well below {self.step_sizes.lr:.3g}, "
            "or rescale the data"
        )

    def state_dict(self) -> dict[str, Any]:
        return {
            **super().state_dict(),
            "units": self.units and self.units.state_dict(),
            "converted": self._is_converted,
            "per_feature": self.step_sizes.per_feature,
            "patient": self._is_patient,
            "staleness": asdict(self.staleness),
            "sums": self._sums,
            "sample": asdict(self.sample),
            "earlier_passes": self._earlier_passes,
        }


def _earlier_passes(ps: mpips.Worker) -> int:
    """Return how often the rows of the runs that this one continues were passed over."""
    if not ps.continued:
        return ps.restored[0]["app"].get("earlier_passes", 0) if ps.restored else 0
    state = ps.continued[0]
    searched = (state["run"].get("validation") or {}).get("search_epochs", 0)
    return max(state["run"]["epochs_done"] - searched, state["app"].get("earlier_passes", 0))
