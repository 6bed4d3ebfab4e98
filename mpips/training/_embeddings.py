"""A base for models that learn a vector for each id: how ids are read, and where vectors start."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from mpips.data import Batch, KnownIds, hash_strings
from mpips.data.files.together import share_out
from mpips.errors import InputError
from mpips.keys import Keys
from mpips.training._model import Model
from mpips.training._option import Settings
from mpips.training._run import Run
from mpips.training._source import Source
from mpips.training._stored import Stored
from mpips.training._vectors import Vectors


class Embeddings(Model):
    """Each row of its data is a few ids, as in the formats ``Pairs`` and ``Edges``."""

    format: Any
    """The class's is that of a new run. A model's finds its ids under other spellings too."""
    saved_fields: ClassVar[tuple[str, ...]]
    """Those of the format that decide the keys, and which rows are set aside."""
    id_tables: Sequence[str]
    """The table of each side of the format."""
    first_factor: ClassVar[int] = 0
    """The column of a row at which its vector starts."""

    def ids_in(self, batch: Batch) -> Sequence[Keys]:
        """Return the keys of each side."""
        raise NotImplementedError

    @classmethod
    def format_for(cls, settings: Settings, earlier: Stored | None) -> Any:
        saved = {name: earlier.state[name] for name in cls.saved_fields} if earlier else {}
        return replace(cls.format, **saved)

    def open_inputs(self, run: Run, old: Stored | None) -> None:
        """Settle how the data is read, which may pad the ``old`` run's ids anew. Collective."""
        written = run.data.format if run.resumed else replace(run.data.format, by_identity=True)
        self.format = replace(written, known=KnownIds(self.tables, self.id_tables))
        tables = old.tables if old and not run.earlier else self.tables
        meant = replace(written, known=KnownIds(tables, self.id_tables))
        self._respells = run.resumed.get("respells", False)
        if old and not run.resumed:
            both = [self.ids_in(run.data.read_as(it).head(1 << 16)) for it in (written, meant)]
            self._respells = KnownIds.are_meant(zip(*both, strict=True))
            run.ps.barrier()  # no worker writes while another looks
        run.data.format = run.training.format = meant if self._respells else written

    def state_dict(self) -> dict[str, Any]:
        fields = {name: getattr(self.format, name) for name in self.saved_fields}
        return fields | {"respells": self._respells}

    def open(self, stored: Stored) -> None:
        known = KnownIds(self.tables, self.id_tables, not stored.tables._names.empty)
        self.format = replace(self.format_for(self.settings, stored), known=known)

    def vectors(self, table: str) -> Vectors:
        keys_of = partial(self.format.keys_of, side=self.id_tables.index(table))
        return Vectors(self.tables, table, self.first_factor, keys_of)

    def start_from_vectors(self, tables: tuple[str, ...]) -> None:
        """Carry out any --init-vectors on the stored rows of ``tables``, and add none. Collective.

        Vectors that name no table are for the first.
        """
        if not (path := self.settings.init_vectors):
            return
        from mpips.data.formats.vectors import NamedVectors

        ps, skips = self.run.ps, self.settings.skip_bad_lines
        (file := Source.of(path, skip_bad_lines=skips)).files()  # refuses a pipe
        file.format = format = NamedVectors().prepare(file.paths, ps, skips)

        def copy(part: int) -> tuple[int, int, int]:
            found = used = 0
            for batch in file.read(part=(part, ps.size)):
                is_named = "table" in batch.kept.column_names
                owners = hash_strings(batch.kept["table"] if is_named else tables[:1] * len(batch))
                for table, key in zip(tables, hash_strings(tables), strict=True):
                    if len(own := batch.take(np.flatnonzero(owners == key))):
                        found, used = found + len(own), used + self._overwrite(table, own, format)
            return found, used, file.last.counts.skipped

        ps.barrier()
        found, used, skipped = np.sum(share_out(ps, copy, range(ps.size)), axis=0)
        if (count := getattr(format, "count", None)) not in (None, found + skipped):
            raise InputError(
                f"{path} has {found + skipped:,} vectors, but its first line says {count:,}; "
                "copy the file again, or mend that line"
            )
        if not used:
            raise InputError(
                f"none of the {found:,} names in {path} is in the training data's {tables[0]}; "
                "check that both spell them alike"
            )
        ps.barrier()
        stored = 0 if ps.rank else sum(len(self.tables[name]) for name in tables)
        self.log.info("%d of %d rows start from the %d vectors in %s", used, stored, found, path)
        if skipped:
            self.log.warning("skipped %d bad lines of %s", skipped, path)

    def _overwrite(self, name: str, batch: Any, format: Any) -> int:
        """Write vectors over whole rows, or from ``first_factor`` on; return how many rows."""
        from mpips.data.formats.vectors import VectorLines, with_blanks

        table, names, path = self.tables[name], batch.kept["name"], self.settings.init_vectors
        # The last columns may be filled only by wider tables of the file.
        width = 1 + int(np.flatnonzero(~np.isnan(batch.numbers).all(axis=0)).max(initial=0))
        if width not in (wanted := table.dim - self.first_factor, table.dim):
            raise InputError(
                f"the vectors in {path} have {width} numbers, and the {name} here {wanted}; "
                "make them agree, with --dim for a graph or --rank for mf"
            )
        vectors = batch.numbers[:, :width]
        if not (is_finite := (np.abs(vectors) <= np.finfo(np.float32).max).all(axis=1)).all():
            wrong = names[int(is_finite.argmin())].as_py()
            raise InputError(f"{path}: the vector of {wrong!r} has a missing or infinite number")
        keys_of = replace(self.format, known=None).keys_of
        keys = keys_of(names)
        if isinstance(format, VectorLines):
            keys = np.where(table.contains(keys), keys, keys_of(with_blanks(names)))
        rows = table.pull(keys[stored := table.contains(keys)])
        rows[:, -width:] = vectors[stored]
        table.put(keys[stored], rows)
        return len(rows)
