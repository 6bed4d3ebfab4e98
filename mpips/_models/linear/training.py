"""Linear models trained batch by batch: FTRL, Adagrad and SGD."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.models.reductions import all_within
from mpips._kernels.models.sparse_model import SparseRows
from mpips._models.linear import defaults
from mpips._models.linear.defaults import Job, Statistics
from mpips._models.linear.importance import column_importance
from mpips._models.linear.optimizers import ScaledFTRL, optimizer
from mpips._models.linear.parameters import BIAS_KEY, Doubles, Parameters
from mpips._models.linear.seen_rows import KEPT_ENTRIES, KEPT_ROWS, SeenRows
from mpips._models.linear.trainer import Trainer
from mpips.data import Batch
from mpips.errors import InputError
from mpips.optim import Optimizer
from mpips.training import CONSTANT, Metrics, Run, Stored

_LARGEST_SQUARABLE, _LARGEST_FLOAT = 1e17, 1e36  # the servers sum squared gradients in float32
_DIVERGED_LOSS_RATIO = 100


class OnlineLinear(Trainer):
    prefetches = True
    """Whether a step may use rows that were pulled before the last one was pushed."""

    def setup(self, run: Run) -> None:
        super().setup(run)
        settings, earlier, resumed = self.settings, run.earlier, run.resumed
        self.data = Statistics(**resumed["sample"]) if "sample" in resumed else self._measure()
        self.released_step = resumed.get("first_step")
        """Set if the run is one of an earlier release, and goes on as that would have."""
        outputs = self.loss.outputs
        self.job = Job(run.workers, run.valid_rows, outputs, bool(self.units), self.per_feature)
        run.choose(**defaults.choose(self.data, self.job, settings, self.released_step))
        if self.units and settings.dropout:
            raise InputError(
                f"--dropout would set numbers of {run.data} to zero that are far from it; "
                "leave it out, or give --no-scale"
            )
        self.first_error = defaults.first_error(self.data, settings)

        self._earlier_passes = earlier.state.get("earlier_passes", 0) if earlier else 0
        if earlier and run.ps.continued:
            self._earlier_passes = max(self._earlier_passes, earlier.epochs)
            self._check_penalties(earlier)
        self.declare_all()

        self._sets_bias = settings.bias and outputs == 1 and not self.released_step
        kept = min(KEPT_ROWS, KEPT_ENTRIES / self.data.entries)
        self._kept_share = min(kept / self.data.rows, 1) if self._sets_bias or settings.label else 0
        states = (state["seen"] for state in run.own_states()) if "seen" in resumed else ()
        self.seen = SeenRows(self.loss, self._kept_share, states)

    def _measure(self) -> Statistics:
        run, first = self.run, self.run.data.head(**self.reader_options)
        labels = self.loss.targets(first.labels, run.data) > 0 if self.classes else first.labels
        return defaults.measure(self.features(first), labels, first.weights, run.rows)

    def _optimizer(self, l1: float, l2: float) -> Optimizer:
        solver, lr, beta = self.settings.solver, self.settings.lr, self.settings.beta
        return optimizer(solver, self.loss.outputs, lr, beta, (l1, l2), self.per_feature)

    def _check_penalties(self, old: Stored) -> None:
        """Refuse penalties that the old run's optimizer state, or its units, cannot serve."""
        before, now = (old.given["l1"], old.given["l2"]), (self.settings.l1, self.settings.l2)
        other_kind = type(self._optimizer(*before)) is not type(self._optimizer(*now))
        if other_kind or (self.units and any(now) and not any(before)):
            raise InputError(
                f"{old.folder} was trained with {'a' if any(before) else 'no'} penalty, and its "
                "optimizer state suits no other way; leave out --l1 and --l2, or start from that "
                "model with --init-from"
            )

    def declare(self, prefix: str) -> None:
        run, settings, dim = self.run, self.settings, self.loss.outputs
        steps = self._optimizer(settings.l1, settings.l2)
        run.table(f"{prefix}weights", dim, optimizer=steps, combine=run.combines)
        if settings.bias:
            beta = (settings.beta or 0) / (1 if self.per_feature else self.data.scale)
            steps = optimizer(settings.solver, dim, settings.bias_lr, beta)
            run.table(f"{prefix}bias", dim, optimizer=steps, plain=True, combine=run.combines)

    @property
    def mean_margin(self) -> float:
        """The margin that predicts the mean label; NaN if there is none."""
        return self.loss.margin_of(self.data.label_mean) - self.training_offset

    def start(self, old: Stored | None) -> None:
        super().start(old)
        # Small steps would take long to reach the mean, and rare features would take it up.
        if not (old or self.run.ps.rank) and self.settings.bias and math.isfinite(self.mean_margin):
            self.trained.bias.put(BIAS_KEY, [self.mean_margin])

    def reset(self) -> None:
        super().reset()
        self._weigh_penalties(passes=1)

    def _weigh_penalties(self, passes: int) -> None:
        """FTRL weighs its penalty against the losses of all passes so far. Collective."""
        l1, l2 = self.settings.l1 * passes, self.settings.l2 * passes
        if l1 or l2:
            self.run.ps.retune(self.trained.weights, self._optimizer(l1, l2))

    def steps(self, epoch: int) -> Iterator[tuple[int, float]]:
        run, self.epoch = self.run, epoch
        if (passes := max(epoch + 1, self._earlier_passes)) > 1:
            self._weigh_penalties(passes)
        # Factors multiply each other, and a constant rate does not fall when the model swings.
        stale = run.is_async and self.prefetches and self.settings.solver != "sgd"
        batches = run.batches(epoch, **self.reader_options)
        for batch, pulls in run.fetch_ahead(batches, self.fetch, stale=stale, prepare=self._rows):
            with run.ps.grouped():
                loss = self.learn(batch, *pulls)
            yield len(batch), loss

    def random(self, keys: NDArray[np.uint64]) -> np.random.Generator:
        """Seeded by a batch's keys, so that a resumed run draws what an unbroken one does."""
        return np.random.default_rng([self.settings.seed, self.epoch, int(keys.sum())])

    def _rows(self, batch: Batch) -> SparseRows:
        if dropout := self.settings.dropout:
            kept = self.random(batch.keys).random(len(batch.values), np.float32) >= dropout
            batch = replace(batch, values=batch.values * kept / np.float32(1 - dropout))
        return self.features(batch)

    def fetch(self, rows: SparseRows) -> tuple[Any, ...]:
        """Start the pulls of a step, and return the rest of ``learn``'s arguments."""
        weights, bias, factors = self.trained
        return rows, Parameters(
            weights.exchange(rows.keys),
            bias and bias.exchange(BIAS_KEY),
            factors and factors.exchange(rows.keys, default=np.nan),
        )

    def learn(self, batch: Batch, rows: SparseRows, pulled: Any) -> float:
        """Take a step on a batch, and return its summed loss from before the step."""
        return self.step_weights(batch, rows, pulled, 0)[0]

    def step_weights(
        self, batch: Batch, rows: SparseRows, pulled: Parameters, pairs: Doubles | float
    ) -> tuple[float, NDArray[np.float32]]:
        """Step the weights and the bias; return the summed loss and each row's slopes."""
        margins = rows.margins(pulled.weights.wait())
        margins += pairs if pulled.bias is None else pairs + pulled.bias.wait().astype(float)
        targets, loss, slopes = self.errors(batch, margins)
        bias_gradient = slopes.sum(0, np.float64, keepdims=True)
        has_classes = self.loss.outputs > 1
        error = float(np.abs(bias_gradient).max()) if has_classes else bias_gradient.item()
        if not abs(error) < _LARGEST_SQUARABLE:
            raise self._diverged(f"a batch's loss is {loss:.3g}")
        pulled.weights.push(self.pushed(rows, rows.gradient(slopes)))
        if pulled.bias is not None:
            pulled.bias.push(bias_gradient.astype(np.float32))
        self.seen.add(batch, targets, slopes, error)
        return loss, slopes

    def pushed(self, rows: SparseRows, gradient: NDArray[Any]) -> Any:
        """Return what to push for ``gradient``."""
        limit = _LARGEST_SQUARABLE
        if self.per_feature:
            gradient, limit = ScaledFTRL.pushed(gradient, rows), _LARGEST_FLOAT
        if all_within(gradient, limit):
            return gradient
        worst = np.unravel_index(np.abs(gradient).argmax(), gradient.shape)
        raise self._diverged(f"the gradient of feature {rows.keys[worst[0]]} overflows")

    def end_epoch(self, epoch: int, rows: int, loss: float) -> Metrics:
        ps, bias = self.run.ps, self.trained.bias
        seen, self.seen = self.seen, SeenRows(self.loss, self._kept_share)
        count, *sums = ps.allreduce(np.append(seen.rows, seen.labels))
        metrics = self.loss_metrics(loss / rows * count, np.array(sums)) if count else {}
        self._check_loss(metrics.setdefault("loss", loss / rows), metrics.get(CONSTANT, 0))
        if self.settings.label:
            self.importance = column_importance(ps, self.trained, seen.sample()) or self.importance
        if self._sets_bias and (shift := seen.bias_shift(ps, self._margins, self.first_error)):
            if ps.rank == 0:
                bias.put(BIAS_KEY, bias.pull(BIAS_KEY) + shift)
            ps.barrier()
        self.convert()
        return metrics

    def _margins(self, batch: Batch) -> Doubles:
        return self.trained.margins(self.features(batch)) + self.training_offset

    def _check_loss(self, mean: float, constant: float) -> None:
        untrained = math.log(len(self.classes)) if self.classes else self.first_error**2 / 2
        untrained = max(untrained, constant) if self.loss.name == "poisson" else untrained
        if mean > _DIVERGED_LOSS_RATIO * untrained:
            sign = f"the mean loss is {mean:.3g}, against {untrained:.3g} before training"
            if self.run.given.lr or self.settings.solver == "sgd":
                raise self._diverged(sign)
            # The chosen steps are bounded, so the cause lies in rows unlike the first ones.
            self.run.log.warning("%s; look for outliers in %s", sign, self.run.data)

    def _diverged(self, sign: str) -> InputError:
        return InputError(
            f"training diverged: {sign}. The learning rate is too high or the values are too "
            f"large: try a new --out with --lr well below {self.settings.lr:.3g}, "
            "or rescale the data"
        )

    def knows(self, keys: NDArray[np.uint64]) -> NDArray[np.bool_]:
        return self.tables["weights"].contains(keys)

    def summary(self) -> Metrics:
        ps = self.run.ps
        shares = self.tables["weights"].scan(part=(ps.rank, ps.size))
        nonzeros = sum(int(np.count_nonzero(values != 0)) for _, values in shares)
        return {"nonzeros": int(ps.allreduce(nonzeros))}

    def state_dict(self) -> dict[str, Any]:
        own = {"sample": self.data._asdict(), "seen": self.seen.state_dict()}
        kept = {"first_step": self.released_step, "earlier_passes": self._earlier_passes}
        return super().state_dict() | own | kept
