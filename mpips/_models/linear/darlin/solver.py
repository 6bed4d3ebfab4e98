"""The passes over the blocks, the servers' proximal step, the KKT filter and when to stop."""

import math
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

import mpips
from mpips._models.linear.darlin.schedules import SCHEDULES, Block
from mpips._models.linear.darlin.search import Search
from mpips._models.linear.darlin.share import Doubles, Indices, Share
from mpips._models.linear.importance import ROWS, column_importance
from mpips._models.linear.parameters import BIAS_KEY, Parameters
from mpips._models.linear.trainer import Trainer
from mpips.errors import InputError
from mpips.training import Metrics, Run, Stored

_TOL = 1e-3
_NEGLIGIBLE = 1e-12  # of a constant's loss. That of separable classes falls for ever
# A weight at zero stays awake while its gradient is at least this share of l1.
_NEAR_THRESHOLD = 0.9
_CHECK_PRECISION = 1 / 64  # of l1, summed over the workers
# A step lowers the loss if its curvature is over half of that of the steps made with it.
_SAFE_SHARE = 0.6
_LEAST_OVERLAP_SHARE = 1 / 256
_MOST_PASSES_BETWEEN_CHECKS = 16
_FEWEST_PASSES_JUDGED = 4


class ProximalStep(mpips.optim.Rule):
    """Takes a summed (gradient, curvature). With no curvature the weight is only tested.

    A weight at zero becomes -0.0 if it is near to leaving zero. That tells every worker which
    features to keep sending, at no cost in bytes.
    """

    push_dim, state_dim = 2, 0

    def __init__(self, l1: float, l2: float) -> None:
        self.l1, self.l2 = l1, l2

    def step(self, values: Doubles, state: Doubles, pushed: Doubles) -> None:
        weights, curvatures = values[:, 0], pushed[:, 1]
        pull = curvatures * weights - pushed[:, 0]
        strength = np.abs(pull)
        shrunk = np.copysign(np.maximum(strength - self.l1, 0), pull)
        np.divide(shrunk, curvatures + self.l2, out=weights, where=curvatures > 0)
        np.copysign(weights, _NEAR_THRESHOLD * self.l1 - strength, out=weights, where=weights == 0)


class Darlin(Trainer):
    """An epoch is one pass over the blocks, on a quadratic model of the loss, and a search."""

    unsupported: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(
            ("lr", "bias_lr", "beta", "dropout", "batch_size"),
            "darlin has no learning rate and no batches",
        ),
        **dict.fromkeys(
            ("valid", "valid_share", "patience", "min_gain", "min_epochs", "refit"),
            "darlin goes on to the optimum and does not stop early, so score with --test",
        ),
        **dict.fromkeys(
            ("continue_from", "max_rows", "expire_after", "admit_after"),
            "darlin finds the exact optimum of one data set",
        ),
        "negative_rate": "darlin fits the rows as they are; weigh them with --weight",
    }
    default_epochs = 1000
    validates = resumes_mid_epoch = False

    def setup(self, run: Run) -> None:
        super().setup(run)
        if self.loss.name not in ("logistic", "squared"):
            raise InputError(
                f"darlin fits only two classes or squared loss, and this is {self.loss.name}; "
                "leave out --solver"
            )
        run.choose(consistency=mpips.BSP(), tol=_TOL, schedule="cyclic")
        self.ps, settings = run.ps, self.settings
        self.declare_all()
        self.weights, self.bias, _ = self.trained
        self._owners = run.ps.table("owners", dtype="int32", filters=settings.filter)
        self._share = share = Share(self)
        self._label_sums = run.ps.allreduce(self.loss.label_sums(share.targets, share.row_weights))
        self._search = Search(share, settings.l1, settings.l2, settings.bias)
        self._lag = settings.consistency.lag
        self._schedule = SCHEDULES[settings.schedule](share, self._lag, settings.seed)
        self._filters = settings.kkt_filter and settings.l1 > 0
        self._in_flight: deque[tuple[Block, Doubles, Doubles]] = deque()
        self._next_check, self._settled = 0, False

        saved = run.earlier.state if run.earlier else {}
        self._objectives: list[float] = list(saved.get("objectives", []))
        self._updates: int = saved.get("coordinate_updates", 0)
        # The share of the worst-case overlap between concurrent steps that is allowed for.
        self._overlap_share: float = saved.get("caution", 1.0)

    def declare(self, prefix: str) -> None:
        run, rule = self.run, ProximalStep(self.settings.l1, self.settings.l2)
        run.table(f"{prefix}weights", dtype="float64", optimizer=rule)
        if self.settings.bias:
            run.table(f"{prefix}bias", dtype="float64", plain=True, consistency=mpips.ASP())

    def copy(self, old: Stored) -> None:
        """Copy the weights of the features that occur here; for the others the optimum is zero."""
        if "weights" not in old.tables or old.tables["weights"].dim != 1:
            raise InputError(f"--init-from needs a linear model, which {old.folder} is not")
        values = old.tables["weights"].pull(self._share.keys)[:, 0]
        self.tables["weights"].put(self._share.keys[values != 0], values[values != 0])
        if self.bias is not None and "bias" in old.tables:
            self.tables["bias"].put(BIAS_KEY, old.tables["bias"].pull(BIAS_KEY))

    def steps(self, epoch: int) -> Iterator[tuple[int, float]]:
        share, search = self._share, self._search
        if not self._next_check:
            self._load_weights()
        self._checked = epoch >= self._next_check
        self.tests_epoch = self._checked or epoch + 1 == self.run.epochs
        if self._checked:
            self._check(epoch)
        self._terms, self._sums = search.terms.copy(), np.zeros(4)
        blocks = self._schedule.plan(epoch, search.terms, whole=self._settled)
        for index, block in enumerate(blocks):
            self._send(block)
            yield (share.matrix.rows if index + 1 == len(blocks) else 0), 0.0
            if len(self._in_flight) > self._lag:
                self._receive()

    def _load_weights(self) -> None:
        share, is_trained = self._share, self.ps.restored or self.settings.init_from
        if is_trained:
            self.ps.barrier()
            share.weights[:] = self.weights.pull(share.keys)[:, 0]
        self._search.begin(self.bias.pull(BIAS_KEY).item() if is_trained and self.bias else 0)

    def _check(self, epoch: int) -> None:
        """Send the gradient of every feature, and wake those that would leave zero."""
        ps, share, search = self.ps, self._share, self._search
        if self._filters:
            asleep = np.flatnonzero(share.weights == 0)
            gradients = np.zeros((len(share.keys), 2))
            # The test has room for this rounding, after which the gradients compress well.
            grain = 2.0 ** math.floor(math.log2(self.settings.l1 * _CHECK_PRECISION / ps.size))
            exact = share.matrix.derivatives(asleep, search.terms)[:, 0]
            gradients[asleep, 0] = exact - np.fmod(exact, grain)
            self.weights.push(share.keys, gradients)
            ps.barrier()
            share.awake = _is_awake(self.weights.pull(share.keys)[:, 0])
        else:
            share.awake[:] = True
        new = np.flatnonzero(share.awake & ~share.claimed)
        share.owned[new] = share.claimed[new] = True
        if ps.size > 1:
            self._owners.put(share.keys[new], np.full(len(new), ps.rank, np.int32))
            ps.barrier()
            share.owned[new] = self._owners.pull(share.keys[new])[:, 0] == ps.rank
        search.widen()
        self._schedule.wake(search.terms)
        self._next_check = epoch + min(epoch + 1, _MOST_PASSES_BETWEEN_CHECKS)

    def _send(self, block: Block) -> None:
        columns, overlaps = block
        pushed = self._share.matrix.derivatives(columns, self._terms)
        self._in_flight.append((block, pushed, pushed[:, 1].copy()))
        if len(columns):
            safe = _SAFE_SHARE * (1 + self._overlap_share * overlaps)
            pushed[:, 1] = _rounded_up(pushed[:, 1] * np.maximum(safe, 1))
            self.weights.push(self._share.keys[columns], pushed)

    def _receive(self) -> None:
        share, ((columns, overlaps), pushed, curvatures) = self._share, self._in_flight.popleft()
        if not len(columns):
            return
        weights = self.weights.pull(share.keys[columns])[:, 0]
        steps = weights - share.weights[columns]
        share.weights[columns] = weights
        if self._filters:
            share.awake[columns] = _is_awake(weights)
        gains = steps * steps * curvatures
        self._schedule.moved(columns, gains)
        met = share.matrix.move(columns, steps, self._terms)
        self._sums += (
            2 * (met - steps @ pushed[:, 0]),  # what concurrent steps have cost each other
            gains @ overlaps,  # the most that they could have
            np.abs(steps * weights) @ pushed[:, 1],  # violations of optimality, times the weights
            np.count_nonzero(share.owned[columns]),
        )

    def end_epoch(self, epoch: int, rows: int, loss: float) -> Metrics:
        while self._in_flight:
            self._receive()
        share, search, columns = self._share, self._search, self._search.columns
        served, (slopes, curvatures) = share.weights[columns], search.terms.T
        # A row of weight 0 has no curvature, and its margin counts for nothing.
        margin_step = (self._terms[:, 0] - slopes) / np.where(curvatures, curvatures, 1)
        overshot = search.finish_pass(margin_step)
        weights = share.weights[columns]
        self._publish(columns[weights != served])
        own = *self._sums, np.count_nonzero(weights[share.owned[columns]]), search.penalty(weights)
        met, possible, slack, updates, nonzeros, penalty = self.ps.allreduce(np.array(own)).tolist()
        needed = 2 * met / possible if possible else 0
        self._overlap_share *= 4 if overshot else 1 / 2
        self._overlap_share = min(1, max(self._overlap_share, needed, _LEAST_OVERLAP_SHARE))
        self._updates += int(updates)
        self._objectives.append(search.objective)

        # Neither measure is a bound, and each has a blind spot, so both must agree with room left.
        slack = slack / search.objective if search.objective else 0
        distance = max(2 * slack, 5 * _remaining(self._objectives))
        weight, constant = self._label_sums[0], self.loss.constant_loss(self._label_sums)
        if search.objective <= _NEGLIGIBLE * constant * weight:
            distance = 0
        self._settled = self._schedule.is_whole and distance <= self.settings.tol
        if self._settled:
            self._next_check = epoch + 1
        if self.units or (self.run.test and self.tests_epoch):
            self.ps.barrier()  # both need the weights that were just published
        self.convert()
        return {
            "objective": search.objective,
            **self.loss_metrics(search.objective - penalty, self._label_sums),
            "nonzeros": int(nonzeros),
            "updated_features": int(updates),
            "coordinate_updates": self._updates,
            "converged": bool(self._settled and self._checked),
        }

    def _publish(self, changed: Indices) -> None:
        """Give the servers the weights that the search has ``changed``."""
        share = self._share
        share.awake[changed] = True
        if len(changed := changed[share.owned[changed]]):
            self.weights.put(share.keys[changed], share.weights[changed])
        if self.bias and self.ps.rank == 0:
            self.bias.put(BIAS_KEY, [self._search.bias])

    def summary(self) -> Metrics:
        share = self._share
        if not self._next_check:
            self._load_weights()
        for table in {self.weights, self.tables["weights"]}:
            table.delete(share.keys[share.weights == 0])
        self._owners.delete(share.keys[share.claimed])
        self.ps.barrier()
        if self.settings.label:
            sample, _ = self.run.data.split(min(ROWS / self.run.rows, 1))
            rows = list(sample.read(ROWS, (self.ps.rank, self.ps.size)))
            self.importance = column_importance(self.ps, Parameters(self.weights), rows)
        return {"schedule": self.settings.schedule, "nonzeros": len(self.weights)}

    def state_dict(self) -> dict[str, Any]:
        own = {"objectives": np.array(self._objectives), "coordinate_updates": self._updates}
        return super().state_dict() | own | {"caution": self._overlap_share}


def _rounded_up(curvatures: Doubles) -> Doubles:
    """Keep 12 bits, which compress well. A higher curvature only shortens a step."""
    dropped = (1 << 40) - 1
    return (curvatures.view(np.int64) + dropped & ~dropped).view(np.float64)


def _is_awake(weights: Doubles) -> NDArray[np.bool_]:
    return weights.view(np.uint64) != 0


def _remaining(objectives: list[float]) -> float:
    """Estimate by what share the objective can still fall, from its last two stretches."""
    stretch = max(_FEWEST_PASSES_JUDGED, len(objectives) // 5)
    if len(objectives) <= 2 * stretch:
        return math.inf
    first, middle, last = objectives[-1 - 2 * stretch :: stretch]
    earlier, later = first - middle, middle - last
    if later <= 1e-12 * last:
        return 0.0
    if later >= earlier:
        return math.inf
    return max(later, later * later / (earlier - later)) / last
