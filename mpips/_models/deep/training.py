"""The network and the linear model learn from the same batches, each by its own loss."""

import math
from typing import Any

import numpy as np

from mpips._kernels.models.sparse_model import SparseRows
from mpips._models.deep.model import Blend, DeepModel
from mpips._models.deep.network import Pass
from mpips._models.linear.training import OnlineLinear
from mpips.data import Batch
from mpips.initializers import Normal
from mpips.optim import Adam, RowAdagrad
from mpips.training import Metrics, Run, Stored


class DeepTraining(DeepModel, OnlineLinear):
    prefetches = False

    def setup(self, run: Run) -> None:
        super().setup(run)
        columns = next(iter(run.data.read(1))).columns
        if old := run.earlier or run.initial:
            self.take_state(old.state)
        else:
            self.slots, self.slot_of = min(len(columns), 64) or 16, {}
        for name in columns:
            self.slot_of.setdefault(name, len(self.slot_of) % self.slots)
        mean = self.loss.margin_of(self.data.label_mean)
        self.base = mean if math.isfinite(mean) else 0
        self.declare_network()

    def declare_network(self) -> None:
        run, settings = self.run, self.settings
        run.choose(dim=16, layers=(128, 64), vector_lr=0.1, vector_decay=0.01, layer_lr=0.002)
        steps = RowAdagrad(settings.vector_lr, 0.1)
        run.table(
            "vectors", settings.dim, optimizer=steps, init=Normal(0.01), combine=self.combines
        )
        for name, (inputs, width) in self.shapes.items():
            init = Normal(math.sqrt(2 / inputs)) if name != "output" else Normal(0.01)
            steps = Adam(settings.layer_lr)
            run.table(name, width, optimizer=steps, init=init, plain=True, combine=self.combines)

    def start(self, old: Stored | None) -> None:
        super().start(old)
        if old:
            self.run.copy_tables(old, ["vectors", *self.shapes])
        else:
            self.blend = Blend(
                0.5, 0.5 * self.first_error, 0.5 * (self.base - self.training_offset)
            )

    def _fetch(self, rows: SparseRows) -> Any:
        layers = [self.tables[n].exchange(np.arange(size)) for n, (size, _) in self.shapes.items()]
        return *super()._fetch(rows), self.tables["vectors"].exchange(rows.keys), layers

    def learn(
        self, batch: Batch, rows: SparseRows, pulled: Any, vectors: Any, layers: Any
    ) -> float:  # type: ignore[override]
        super().learn(batch, rows, pulled)
        bags = self.bags(batch, rows)
        forward = Pass([layer.wait() for layer in layers], bags.pool(vectors.wait()))
        margins = np.float64(self.first_error) * forward.outputs + self.base
        targets = self.loss.targets(batch.labels, self.run.data)
        losses, slopes = self.loss.losses_and_slopes(margins, targets)
        if batch.weights is not None:
            slopes *= batch.weights[:, None]
            losses *= batch.weights
        slopes /= self.first_error * self.data.weight
        of_pooled, of_layers = forward.gradients(slopes, self.settings.vector_decay)
        vectors.push(bags.gradient(of_pooled, len(rows.keys)))
        for layer, gradient in zip(layers, of_layers, strict=True):
            layer.push(gradient)
        return float(losses.sum())

    def end_epoch(self, epoch: int, rows: int, loss: float) -> Metrics:
        metrics = super().end_epoch(epoch, rows, loss)
        self.pull_layers()
        return metrics
