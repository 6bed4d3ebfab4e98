"""A deep model's margins, from live or saved tables."""

from typing import Any, NamedTuple

import numpy as np

from mpips._kernels.models.sparse_model import SparseRows
from mpips._models.deep.network import Floats, Pass, layer_shapes
from mpips._models.linear.model import LinearModel
from mpips._models.linear.parameters import Doubles
from mpips.data import Batch
from mpips.pooling import Bags
from mpips.training import Stored


class Blend(NamedTuple):
    """A margin is the sum of the two parts, each times its factor, and the ``shift``."""

    linear: float
    network: float
    shift: float

    def margins(self, linear: Doubles, outputs: Floats) -> Doubles:
        return self.linear * linear + np.float64(self.network) * outputs + self.shift


class DeepModel(LinearModel):
    slots: int
    """How many pooled vectors a row has."""
    slot_of: dict[str, int]
    """For each column of a table. Other input has none, and its keys are dealt out to the slots."""
    blend: Blend
    layers: list[Floats]
    """A copy of their tables. In training it is that of the last epoch's end."""

    def open(self, stored: Stored) -> None:
        super().open(stored)
        self.take_state(stored.state)
        self.pull_layers()

    def take_state(self, state: dict[str, Any]) -> None:
        self.slots, self.slot_of = state["slots"], dict(state["slot_of"])
        self.blend = Blend(*state["blend"])

    def state_dict(self) -> dict[str, Any]:
        own = {"slots": self.slots, "slot_of": self.slot_of, "blend": list(self.blend)}
        return super().state_dict() | own

    @property
    def shapes(self) -> dict[str, tuple[int, int]]:
        settings = self.settings
        return layer_shapes((self.slots + 1) * settings.dim, settings.layers, self.loss.outputs)

    def pull_layers(self) -> None:
        shapes = self.shapes.items()
        self.layers = [self.tables[name].pull(np.arange(rows)) for name, (rows, _) in shapes]

    def bags(self, batch: Batch, rows: SparseRows) -> Bags:
        """Return how the vectors of ``rows.keys`` are pooled, with an empty slot at the end."""
        values = np.asarray(rows.values)
        positions = np.asarray(rows.columns)[: len(values)]
        if batch.fields is None:
            # These values have no bound, and the product of two large ones would swamp the rest.
            slots, values = (
                (rows.keys % self.slots).astype(np.uint16)[positions],
                np.arcsinh(values),
            )
        else:
            slots = np.array([self.slot_of[name] for name in batch.columns], np.uint16)[
                batch.fields
            ]
        return Bags(positions, rows.offsets, values, fields=slots, field_count=self.slots + 1)

    def parts(self, batch: Batch) -> tuple[Doubles, Floats]:
        """Return the linear part's margins and the network's outputs."""
        rows = self.scaling.features(batch)
        pooled = self.bags(batch, rows).pool(self.tables["vectors"].pull(rows.keys, default=0))
        return super().margins(batch), Pass(self.layers, pooled).outputs

    def margins(self, batch: Batch) -> Doubles:
        return self.blend.margins(*self.parts(batch))
