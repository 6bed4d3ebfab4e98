"""What every solver does alike: train in the units of ``scaling``, and save in the input's."""

from typing import Any

import mpips
from mpips._models.linear.model import LinearModel
from mpips._models.linear.parameters import Parameters
from mpips._models.linear.scaling import PREFIX, Scaling, is_uneven
from mpips.training import Run, Stored


class Trainer(LinearModel):
    has_factors = False
    trained: Parameters
    """The tables that the solver steps, which are in standard units if there are any."""

    def setup(self, run: Run) -> None:
        super().setup(run)
        saved = run.earlier.state if run.earlier else {}
        if not saved:
            self.scaling = Scaling.of(run, self.has_factors)
        else:
            scaling = Scaling.saved_as(saved["scaling"])
            if scaling.per_feature is None:  # not every release has stored it
                uneven = is_uneven(scaling.features(run.data.head()).moments())
                scaling = scaling._replace(per_feature=uneven and not run.given.label)
            self.scaling = scaling._replace(is_precise=scaling.is_precise or bool(run.ps.continued))
        self.is_converted = saved.get("converted", not self.scaling.units)
        self.importance = saved.get("importance")
        run.choose(scale=bool(self.scaling.units or self.scaling.per_feature))

    def declare(self, prefix: str) -> None:
        """Declare the tables to train, whose names start with ``prefix``."""
        raise NotImplementedError

    def declare_all(self) -> None:
        """Declare those, and any in the input's units, where large terms must cancel precisely."""
        prefix = PREFIX if self.scaling.units else ""
        self.declare(prefix)
        self.trained = Parameters.among(self.tables, prefix)
        start, end = self.settings.key_start, self.settings.key_end
        for name, table in self.trained._asdict().items():
            keys = None if start is None or name == "bias" else mpips.KeyRange(start, end)
            if prefix and table is not None:
                options = {"key_range": keys, "consistency": mpips.ASP()}
                self.run.table(name, table.dim, "float64", plain=True, **options)

    def start(self, old: Stored | None) -> None:
        super().start(old)
        units, ps = self.scaling.units, self.run.ps
        self.is_converted = bool(old) or not units
        if old:
            self.copy(old)
            if units:
                ps.barrier()
                units.inverse().convert(ps, Parameters.among(self.tables), self.trained)

    def copy(self, old: Stored) -> None:
        """Fill the tables in the input's units from the run of --init-from."""
        self.run.copy_tables(old, [name for name in Parameters._fields if name in self.tables])

    def convert(self) -> None:
        """Bring the tables in the input's units up to date. Collective."""
        if units := self.scaling.units:
            ps, converted = self.run.ps, Parameters.among(self.tables)
            if self.settings.max_rows or self.settings.expire_after:
                self.is_converted = False
                for table in filter(None, converted):
                    ps.clear(table)
            units.convert(ps, self.trained, converted)
            self.is_converted = True

    def state_dict(self) -> dict[str, Any]:
        scaling = {"scaling": self.scaling.state_dict(), "converted": self.is_converted}
        return super().state_dict() | scaling
