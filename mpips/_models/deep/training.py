"""The network and the linear model learn from the same batches, each by its own loss."""

import math
from collections import deque
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.models.sparse_model import SparseRows
from mpips._models.deep import defaults
from mpips._models.deep.blending import Blend, Blender, Trial, thinned
from mpips._models.deep.model import DeepModel
from mpips._models.deep.network import Floats, Pass
from mpips._models.linear.importance import column_importance
from mpips._models.linear.parameters import Doubles
from mpips._models.linear.training import OnlineLinear
from mpips.consistency import ASP, BSP
from mpips.data import Batch
from mpips.errors import InputError
from mpips.initializers import Normal
from mpips.optim import Adam, RowAdagrad
from mpips.pooling import Bags
from mpips.training import Metrics, Run, Stored

_JUDGING_ROWS, _JUDGING_MARGINS = 1 << 15, 1 << 19  # that a blend is fitted to, at most
_LAST_SHARE = 0.2  # of a first epoch's rows, which stand in for held-out ones
_WEIGHED_CLASSES = 8  # for the columns' importance
_OVERSHOOT = 4  # of a count's logarithm, past which a slope grows no further
_BYTE_DEVIATION = 256 / math.sqrt(12)


class DeepTraining(DeepModel, OnlineLinear):
    prefetches = False

    def setup(self, run: Run) -> None:
        super().setup(run)
        settings, old = self.settings, run.earlier or run.initial
        self._choose(old)
        self._declare_network()

        scale = np.nan_to_num(self.mean_margin), defaults.output_unit(self.data, settings)
        center, unit = old.state["scale"] if old else scale
        self._blender = Blender(run.ps, self.loss, float(center), unit, settings.bias)
        self._blends: dict[str, list[float]] = run.earlier.state["blends"] if run.earlier else {}
        """What held-out rows have found for each epoch, for a second start or a later day.
        Under "today" is what the last rows of the newest first epoch have found."""
        self._judging_rows = min(_JUDGING_ROWS, _JUDGING_MARGINS / self.loss.outputs) / run.ps.size
        last = min(self._judging_rows, _LAST_SHARE * self.data.rows / run.ps.size)
        trials = (Trial(*it) for state in run.own_states() if run.resumed for it in state["last"])
        self._last = deque(trials, math.ceil(last / settings.batch_size))
        if run.resumed:  # it may have no epoch left, and only a new --test to score
            self.layers = self.pull_layers()

    def _choose(self, old: Stored | None) -> None:
        run, columns = self.run, self.run.data.head().columns
        if old:
            kept = {name: getattr(old.settings, name, None) for name in ("dim", "layers")}
            if not all(it and getattr(run.given, name) in (None, it) for name, it in kept.items()):
                raise InputError(
                    f"{old.folder} is not a run of `mpips train deep` with this --dim and "
                    "--layers; --init-from needs one, and takes those two from it"
                )
            run.choose(**kept)
            self.take_state(old.state)
        else:
            self.slots, self.slot_of = defaults.slots_for(len(columns), self.data), {}
        for name in columns:  # one that is new to a trained model shares a slot
            self.slot_of.setdefault(name, len(self.slot_of) % self.slots)
        run.choose(**defaults.choose(self.slots, self.data, self.job, self.settings))

    def _declare_network(self) -> None:
        settings, table = self.settings, partial(self.run.table, combine=self.run.combines)
        steps = RowAdagrad(settings.vector_lr, defaults.DAMPING)
        init = Normal(defaults.first_size(self.slots))
        table("vectors", settings.dim, optimizer=steps, init=init)
        # Plain sums, which the other models would average or scale down.
        summing = settings.consistency if isinstance(settings.consistency, BSP) else ASP()
        table("counts", storage=None, filters=(), consistency=summing)
        for name, (inputs, width) in self.shapes.items():
            init = Normal(math.sqrt(2 / inputs) / (10 if name == "output" else 1))
            table(name, width, optimizer=Adam(settings.layer_lr), init=init, plain=True)

    def start(self, old: Stored | None) -> None:
        super().start(old)
        if old:
            self.run.copy_tables(old, ["vectors", "counts", *self.shapes])
            return
        self.blend, dim = self._blender.mean(), self.settings.dim
        if self.run.ps.rank == 0:
            layers = self.pull_layers()
            if self.loss.outputs == 1:
                # It starts as a factorization machine, which learns pairs far sooner than layers.
                layers[-1][self.slots * dim :][:dim] = defaults.pair_weight(self.slots)
            for name, layer in zip(self.shapes, layers, strict=True):  # --plan counts stored rows
                self.tables[name].put(np.arange(len(layer)), layer)

    def fetch(self, rows: SparseRows) -> tuple[Any, ...]:
        tables, linear = self.tables, super().fetch(rows)[1]
        vectors = tables["vectors"].exchange(rows.keys)
        counts = tables["counts"].exchange(rows.keys) if self.epoch else None
        layers = [tables[name].exchange(np.arange(n)) for name, (n, _) in self.shapes.items()]
        return rows, (linear, vectors, counts, layers)

    def learn(self, batch: Batch, rows: SparseRows, pulled: Any) -> float:
        linear, pulled_vectors, counts, layers = pulled
        super().learn(batch, rows, linear)
        bags, blender = self.bags(batch, rows), self._blender
        vectors, penalty = self._regularised(rows, pulled_vectors.wait(), counts)
        forward = Pass([layer.wait() for layer in layers], bags.pool(vectors))
        margins = np.float64(blender.unit) * forward.outputs + blender.center
        error = 1 if self.classes else self.data.label_std or 1
        if self.loss.name == "poisson":  # one slope of e^20 would stop the adaptive rates for good
            highest = np.log(batch.labels + error) + _OVERSHOOT
            margins = np.minimum(margins, highest[:, None])
        targets, loss, slopes = self.errors(batch, margins)
        of_pooled, of_layers = forward.gradients(slopes / (error * self.data.weight))
        gradient = bags.gradient(of_pooled, len(rows.keys))
        if not np.isfinite(sum(np.vdot(each, each) for each in (gradient, *of_layers))):
            raise InputError(
                "training diverged: the network's gradients overflow. Try a new --out with a lower "
                f"--vector-lr and --layer-lr, or look for outliers in {self.run.data}"
            )
        pulled_vectors.push(gradient if penalty is None else gradient + penalty)
        for layer, of_layer in zip(layers, of_layers, strict=True):
            layer.push(of_layer)
        if not (self.epoch or self.run.valid):
            bias = linear.bias.wait() if linear.bias else 0
            margins = rows.margins(linear.weights.wait()) + bias
            self._last.append(Trial(margins, forward.outputs, targets, _weights(batch)))
        return loss

    def _regularised(self, rows: SparseRows, vectors: Floats, counted: Any) -> tuple[Floats, Any]:
        """Return the vectors to step from, and the gradient of their penalty.

        A first epoch meets only new rows, and counts the keys. Later ones could learn rare keys by
        heart, so a vector is blurred by as much as its few rows leave it in doubt.
        """
        settings, counts = self.settings, rows.moments()[0, :, None].astype(np.float32)
        if not self.epoch:
            self.tables["counts"].push_async(rows.keys, counts)
            return vectors, None
        in_all = np.maximum(counted.wait(), counts).clip(1)
        if settings.max_rows or settings.expire_after:
            counted.push(np.zeros_like(counts))  # so that they live as long as the vectors
        noise = np.ndarray(vectors.shape, np.int8, self.random(rows.keys).bytes(vectors.size))
        blurred = noise * (settings.vector_noise / _BYTE_DEVIATION / np.sqrt(1 + in_all))
        blurred += vectors
        return blurred, vectors * (settings.vector_l2 * counts / in_all)

    def end_epoch(self, epoch: int, rows: int, loss: float) -> Metrics:
        run, blender, sample = self.run, self._blender, self.seen.sample()
        metrics = super().end_epoch(epoch, rows, loss)
        self.layers, offset = self.pull_layers(), self.training_offset
        if run.valid and (run.given.valid or run.training is not run.data):
            kept = thinned(self.batches_to_score(run.valid, run.ps), self._judging_rows)
            targets = (self.loss.targets(it.labels, run.valid, held_out=True) for it in kept)
            trials = list(map(self._trial, kept, targets))
            if run.given.valid:
                self.blend = blender.fit_to_other_rows(trials)
            else:
                self.blend = blender.fit(trials, blender.mean(), offset)
            self._blends[str(epoch)] = list(self.blend)
        else:
            blend = blender.fit(list(self._last), self._expected_blend(epoch), offset)
            if not epoch:
                self._blends["today"] = list(blend)
            trials = [self._trial(batch, batch.labels) for batch in sample]
            self.blend = blender.fit(trials, blend, offset, only_shift=True)
            self._last.clear()
        if self.settings.label:
            found = column_importance(run.ps, self.trained, sample, self._with_network)
            self.importance = found or self.importance
        return metrics

    def _expected_blend(self, epoch: int) -> Blend:
        """Return the blend for an epoch that no held-out rows judge."""
        blender, known = self._blender, {name: Blend(*it) for name, it in self._blends.items()}
        if str(epoch) not in known:
            # A fitted blend makes up for how unsure its epoch was, which a later one is not.
            return blender.mean(float(np.clip(self.blend.network / blender.unit, 0, 1)))
        if not epoch:
            return known["0"]
        # Either part may have gained on the other since the day that was validated.
        return blender.updated(known[str(epoch)], known["0"], known.get("today", known["0"]))

    def _trial(self, batch: Batch, targets: NDArray[Any]) -> Trial:
        return Trial(*self.parts(batch), targets, _weights(batch))

    def _with_network(self, batch: Batch, offsets: NDArray[np.int64], linear: Doubles) -> Doubles:
        """Return each cell's part: what the margin loses, to first order, if the cell goes."""
        rows = self.features(batch)
        vectors = self.tables["vectors"].pull(rows.keys, default=0)
        forward = Pass(self.layers, self.bags(batch, rows).pool(vectors))
        positions, values, slots = self.entries(batch, rows)
        cells = Bags(positions, offsets, values).pool(vectors)
        places = batch.offsets.searchsorted(offsets[:-1], "right") - 1, slots[offsets[:-1]]
        outputs = self.loss.outputs
        chosen = np.arange(0, outputs, math.ceil(outputs / _WEIGHED_CLASSES))
        slopes = (np.tile(np.arange(outputs) == it, (len(batch), 1)) for it in chosen)
        gradients = (forward.gradients(it.astype(np.float32))[0][places] for it in slopes)
        network = np.column_stack([np.vecdot(cells, gradient) for gradient in gradients])
        return self.blend.margins(linear[:, chosen], network) - self.blend.shift

    def summary(self) -> Metrics:
        shares = {"linear": self.blend.linear, "network": self.blend.network / self._blender.unit}
        return super().summary() | {"blend": shares}

    def state_dict(self) -> dict[str, Any]:
        scale, last = [self._blender.center, self._blender.unit], [[*it] for it in self._last]
        return super().state_dict() | {"scale": scale, "blends": self._blends, "last": last}


def _weights(batch: Batch) -> Floats:
    return np.ones(len(batch), np.float32) if batch.weights is None else batch.weights
