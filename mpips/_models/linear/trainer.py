"""What every solver does alike: train in the units of ``scaling``, and save in the input's."""

from mpips import ASP, KeyRange
from mpips._models.linear import scaling
from mpips._models.linear.model import PREFIX, LinearModel
from mpips._models.linear.parameters import Parameters
from mpips.errors import InputError
from mpips.training import Run, Stored


class Trainer(LinearModel):
    has_factors = False
    trained: Parameters
    """The tables that the solver steps, which are in standard units if there are any."""

    def setup(self, run: Run) -> None:
        super().setup(run)
        if run.earlier:
            self.restore(run.earlier.state)
            self.is_converted = run.earlier.state.get("converted", not self.units)
            self.is_precise |= bool(run.ps.continued)
            if self.per_feature is None:  # not every release has stored it
                moments = self.features(run.data.head()).moments()
                self.per_feature = scaling.is_uneven(moments) and not run.given.label
        else:
            self.units, self.per_feature = scaling.choose(run, self.has_factors)
        run.choose(scale=bool(self.units or self.per_feature))

    def declare(self, prefix: str) -> None:
        """Declare the tables to train, whose names start with ``prefix``."""
        raise NotImplementedError

    def declare_all(self) -> None:
        """Declare those, and any in the input's units, where large terms must cancel precisely."""
        self.declare(prefix := PREFIX if self.units else "")
        self.trained = Parameters.among(self.tables, prefix)
        start, end = self.settings.key_start, self.settings.key_end
        for name, table in self.trained._asdict().items():
            keys = None if start is None or name == "bias" else KeyRange(start, end)
            if self.units and table is not None:
                options = {"key_range": keys, "consistency": ASP()}
                self.run.table(name, table.dim, "float64", plain=True, **options)

    def start(self, old: Stored | None) -> None:
        self.is_converted = bool(old) or not self.units
        if not old:
            return
        if not old.state.get("converted", True):
            raise InputError(
                f"{old.folder} stopped in its first epoch; resume it before --init-from"
            )
        self.copy(old)
        if self.units:
            self.run.ps.barrier()
            self.units.inverse().convert(self.run.ps, Parameters.among(self.tables), self.trained)

    def copy(self, old: Stored) -> None:
        """Fill the tables in the input's units from the run of --init-from."""
        self.run.copy_tables(old, [name for name in Parameters._fields if name in self.tables])

    def convert(self) -> None:
        """Bring the tables in the input's units up to date. Collective."""
        if self.units:
            ps, converted = self.run.ps, Parameters.among(self.tables)
            if self.settings.max_rows or self.settings.expire_after:
                self.is_converted = False
                for table in filter(None, converted):
                    ps.clear(table)
            self.units.convert(ps, self.trained, converted)
            self.is_converted = True
