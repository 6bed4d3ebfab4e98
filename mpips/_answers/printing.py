"""Writes predictions as lines of text, in the order of the input, alone or on many ranks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from mpips._answers.classes import likeliest
from mpips._answers.kept_columns import kept_names, with_cells
from mpips._answers.rank_order import print_in_turn
from mpips.data.tables.arrow import array_of, cells_from, pa, strings_of
from mpips.data.tables.writing import write_csv
from mpips.training import Predicted, Source
from mpips.training import _ranks as ranks

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from mpips._answers.model import Model


@dataclass(frozen=True)
class Printer:
    """With ``keep`` it writes CSV, and otherwise only the predictions."""

    model: Model
    source: Source
    keep: Sequence[str] = ()
    top: int | None = None

    def print_all(self, out: IO[bytes]) -> int:
        """Write to the first rank's ``out``, and return the bad lines skipped. Collective."""
        if self.top:
            self.model._require_classes()
        comm = ranks.world()
        if comm is None or comm.size == 1 or self._reads_twice:
            ranks.on_first(lambda: self._print(None, out))
            return self.source.skipped_lines
        print_in_turn(comm, partial(self._print, (comm.rank, comm.size)), out)
        return comm.allreduce(self.source.skipped_lines)

    @property
    def _reads_twice(self) -> bool:
        """Whether the kept cells need a reader of their own, whose shares would differ."""
        return bool(self.keep) and self.model._record.format != "table"

    @cached_property
    def _labels(self) -> Any:
        classes: Any = self.model.classes
        if all(isinstance(label, str) for label in classes):
            return strings_of(cells_from(classes))
        numbers = np.array(classes)
        return array_of(numbers) if numbers.dtype.kind in "iuf" else pa.array(classes)

    def _print(self, part: tuple[int, int] | None, out: IO[bytes]) -> None:
        needs_header = bool(self.keep) and ranks.is_first()
        for values, cells in self._predictions(part):
            if self.keep:
                write_csv(self._table(values, cells), out, header=needs_header)
                needs_header = False
            elif self._shows_classes(values):
                write_csv(self._table(values, None), out, header=False, delimiter="\t")
            else:
                line = b" ".join([b"%.9g"] * (values.shape[1] if values.ndim > 1 else 1)) + b"\n"
                out.write(line * len(values) % tuple(values.ravel().tolist()))
            out.flush()
        if needs_header:
            self._print_header_alone(part, out)

    def _print_header_alone(self, part: tuple[int, int] | None, out: IO[bytes]) -> None:
        """The first rank's share has no rows. If another's has, they tell the header."""
        if not (first := part and next(self._predictions(None), None)):
            names, classes = kept_names(self.source, self.keep), len(self.model.classes or ())
            values = np.empty((0, classes) if classes > 2 else 0)
            first = Predicted(values, pa.table([[]] * len(names), names))
        write_csv(self._table(*first).slice(0, 0), out, header=True)
        out.flush()

    def _predictions(self, part: tuple[int, int] | None) -> Iterator[Predicted]:
        if self._reads_twice:
            return with_cells(self.model._predict(self.source), self.source, self.keep)
        return self.model._predict(self.source, part, self.keep)

    def _shows_classes(self, values: NDArray[Any]) -> bool:
        return self.model.classes is not None and bool(self.top or values.ndim > 1)

    def _table(self, values: NDArray[Any], cells: Any) -> Any:
        columns: dict[str, Any] = {}
        if self._shows_classes(values):
            chosen, probabilities = likeliest(values, self.top or 1)
            for place in range(chosen.shape[1]):
                columns[_numbered("prediction", place)] = self._labels.take(
                    array_of(chosen[:, place])
                )
                if self.top:
                    columns[_numbered("probability", place)] = array_of(probabilities[:, place])
        else:
            for place, column in enumerate(values.T if values.ndim > 1 else [values]):
                columns[_numbered("prediction", place)] = array_of(column)
        names, kept = (cells.column_names, cells.columns) if cells is not None else ([], [])
        return pa.table([*kept, *columns.values()], [*names, *columns])


def _numbered(name: str, place: int) -> str:
    return f"{name}_{place + 1}" if place else name
