"""The rows from which a table's columns are judged: runs of them, from all over the table.

Values are judged as their text would be, so nothing depends on how the table is stored.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby, pairwise
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.readers.cells import EMPTY, INVALID, Cells, concatenate
from mpips.data.columns.typed import rounded_floats
from mpips.data.columns.values import (
    Read,
    cells_of,
    date_order,
    empty_cells,
    items_of,
    stored_kind,
    values_as,
)
from mpips.data.files.together import share_out
from mpips.data.tables.arrow import pa
from mpips.data.tables.names import places_in
from mpips.data.tables.records import Records
from mpips.data.tables.table import Table
from mpips.errors import InputError

RUNS = 64
_MOST_ROWS, _FEWEST_ROWS, _MOST_CELLS = 1 << 15, 1 << 10, 1 << 22
_FEWEST_ROWS_OF_A_FILE = 16
_PROBED = 32
_EVEN_STEPS = np.arange(_PROBED)
_READERS = 8  # at most: every worker gets all that each has read


@dataclass(frozen=True)
class Piece:
    """Consecutive cells of a column that were stored alike; of a stored list, its items."""

    column: Any  # Cells, or 64-bit floats, which are slow to write and seldom needed as text
    stored: str  # as ``stored_kind`` says; "absent" if its file lacks the column
    thousands: str
    is_list: bool = False
    is_categorical: bool = False
    rounded_floats: int = 0

    @cached_property
    def cells(self) -> Cells:
        return cells_of(self.column)


class SampledColumn:
    def __init__(self, pieces: list[Piece], rows: int, is_whole: bool) -> None:
        self.pieces, self.rows = pieces, rows
        self.is_whole = is_whole
        """Whether these are all the rows of the table."""
        self.has_all_shapes = is_whole
        """Whether ``written_shapes`` are those of all the rows."""
        self._reads: dict[str, Read] = {}

    @cached_property
    def cells(self) -> Cells:
        cells = [piece.cells for piece in self.pieces]
        return cells[0] if len(cells) == 1 else concatenate(cells)

    @cached_property
    def date_order(self) -> str:
        return date_order(self.cells)

    @cached_property
    def shapes(self) -> NDArray[np.uint32]:
        return np.concatenate([piece.cells.shapes(piece.thousands) for piece in self.pieces])

    @cached_property
    def written_shapes(self) -> set[int] | None:
        """The shapes of the cells that were stored as text; None if there are no such cells."""
        written = [piece for piece in self.pieces if piece.stored == "text"]
        return set().union(*map(shapes_in, written)) if written else None

    def may_be(self, kind: str) -> bool:
        """Rule out from a few cells what would be slow to try on all: words are slow as dates."""
        if kind == "number" and all(piece.stored == kind for piece in self.pieces):
            return True
        states = self._probe.read(kind, "?")[1].tobytes()
        return states.count(INVALID) <= max(len(states) - states.count(EMPTY), _PROBED // 4) // 2

    @cached_property
    def _probe(self) -> Cells:
        return (
            self.cells.take(_EVEN_STEPS * len(self.cells) // _PROBED)
            if len(self.cells)
            else self.cells
        )

    def read(self, kind: str) -> Read:
        """Return the cells as ``values_as`` reads them."""
        if kind not in self._reads:
            reads = [
                values_as(kind, it.column, self.date_order if kind == "time" else it.thousands)
                for it in self.pieces
            ]
            values, states = (
                reads[0] if len(reads) == 1 else map(np.concatenate, zip(*reads, strict=True))
            )
            self._reads[kind] = values, states
        return self._reads[kind]

    def items(self, separator: str) -> "SampledColumn":
        """Return the items of a column of lists."""
        pieces = [
            it if it.is_list else replace(it, column=items_of(it.cells, separator)[1])
            for it in self.pieces
        ]
        return SampledColumn(pieces, self.rows, self.is_whole)


class Sampler:
    """Reads some of a table's rows, or all. Collective, unless ``ps`` is None."""

    def __init__(self, table: Table, ps: Any, skip_bad_lines: bool) -> None:
        self.table, self._ps, self._skip_bad_lines = table, ps, skip_bad_lines
        self.rows = table.count(ps)

    def spread_runs(self, columns: int) -> list[tuple[int, int]]:
        """Return evenly spaced ranges of rows, the first and the last included."""
        wanted = max(min(_MOST_ROWS, _MOST_CELLS // max(columns, 1)), _FEWEST_ROWS)
        if self.rows <= wanted:
            return [(0, self.rows)]
        length = wanted // RUNS
        starts = ((self.rows - length) * run // (RUNS - 1) for run in range(RUNS))
        return [(start, start + length) for start in starts]

    def first_names(self, names: Sequence[str]) -> list[str]:
        """Return those of ``names`` that the first file has."""
        return list(places_in(self.table.first_part, (), names))

    def runs_in_each_file(self) -> list[tuple[int, int]]:
        length = max(_MOST_ROWS // self.table.parts, _FEWEST_ROWS_OF_A_FILE)
        return [(start, min(stop, start + length)) for start, stop in pairwise(self.table.starts)]

    def sample(self, names: Sequence[str], runs: list[tuple[int, int]]) -> dict[str, SampledColumn]:
        size = -(-len(runs) // _READERS)
        shares = [runs[first : first + size] for first in range(0, len(runs), size)]
        found = share_out(self._ps, partial(self._read_runs, self._cursor(names), names), shares)
        if not any(pieces[names[0]] for pieces in found):
            raise InputError(f"there is nothing to train on in {self.table}")
        rows = sum(stop - start for start, stop in runs)
        return {
            name: SampledColumn(
                _merged([it for pieces in found for it in pieces[name]]), rows, rows == self.rows
            )
            for name in names
        }

    def distinct(self, finders: dict[str, Callable[[Piece], set[Any]]]) -> dict[str, set[Any]]:
        """Return all that each column's finder finds in the whole table."""
        table, names = self.table, list(finders)
        count = self._ps.size if self._ps and (table.seekable or table.parts > 1) else 1
        cursor = self._cursor(names)

        def find(share: int) -> dict[str, set[Any]]:
            found: dict[str, set[Any]] = {name: set() for name in names}
            start, stop = (self.rows * edge // count for edge in (share, share + 1))
            for records in cursor.read(start, stop):
                for name, piece in _pieces(records, names):
                    found[name] |= finders[name](piece)
            return found

        shares = share_out(self._ps, find, range(count)) if names else []
        return {name: set().union(*(share[name] for share in shares)) for name in names}

    def _cursor(self, names: Sequence[str]) -> Any:
        return self.table.cursor(lambda part: places_in(part, (), names), self._skip_bad_lines)

    def _read_runs(
        self, cursor: Any, names: Sequence[str], runs: list[tuple[int, int]]
    ) -> dict[str, list[Piece]]:
        found: dict[str, list[Piece]] = {name: [] for name in names}
        for records in (records for run in runs for records in cursor.read(*run) if len(records)):
            for name, piece in _pieces(records, names):
                found[name].append(piece)
        return {name: _merged(pieces) for name, pieces in found.items()}


def shapes_in(piece: Piece) -> set[int]:
    """Return the shapes of a piece's cells, if they were stored as text."""
    if piece.stored != "text":
        return set()
    shapes = np.sort(piece.cells.shapes(piece.thousands))
    return set(shapes[np.append(True, shapes[1:] != shapes[:-1])[: len(shapes)]].tolist())


def _pieces(records: Records, names: Sequence[str]) -> Iterator[tuple[str, Piece]]:
    part = records.part
    # The reader too makes dictionaries, for speed; only those in the part's own types are meant.
    categorical = {at for at, kind in enumerate(part.types or ()) if hasattr(kind, "index_type")}
    places = places_in(part, (), names) if categorical else {}
    declared = {name for name, place in places.items() if place in categorical}
    for name in names:
        if (column := records.columns.get(name)) is None:
            yield name, Piece(empty_cells(len(records)), "absent", "")
        elif isinstance(column, Cells):
            yield name, Piece(column, "text", part.thousands)
        elif not (stored := stored_kind(column)):
            raise InputError(
                f"column {name!r} of {part} has the type {column.type}, which is no number, time, "
                f"text or list of those; flatten it, or leave it out with --ignore {name}"
            )
        else:
            items = items_of(column, "")[1] if stored == "list" else column
            kind, rounded = stored_kind(items), int(rounded_floats(items).sum())
            thousands = part.thousands if kind == "text" else ""
            kept = pa.concat_arrays([items]) if items.type == pa.float64() else cells_of(items)
            piece = kept, kind, thousands, stored == "list", name in declared, rounded
            yield name, Piece(*piece)


def _merged(pieces: list[Piece]) -> list[Piece]:
    """Join neighbours that were stored alike. The copy does not keep their blocks of text alive."""
    if len(pieces) == 1:
        return pieces
    merged = []
    how = attrgetter("stored", "thousands", "is_list", "is_categorical", "column.__class__")
    for _, group in groupby(pieces, how):
        alike = list(group)
        join = concatenate if isinstance(alike[0].column, Cells) else pa.concat_arrays
        column = join([piece.column for piece in alike])
        rounded = sum(piece.rounded_floats for piece in alike)
        merged.append(replace(alike[0], column=column, rounded_floats=rounded))
    return merged
