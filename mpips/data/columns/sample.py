"""The rows from which a table's columns are judged: runs of them, from all over the table.

Values are judged as their text would be, so nothing depends on how the table is stored.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import groupby, pairwise
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.readers.cells import EMPTY, INVALID, Cells, concatenate
from mpips.data.columns.ids import Ids, Spelling
from mpips.data.columns.typed import rounded_floats
from mpips.data.columns.unicode import plain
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

Result = TypeVar("Result")

RUNS = 64
_MOST_ROWS, _FEWEST_ROWS, _MOST_CELLS = 1 << 15, 1 << 10, 1 << 22
_FEWEST_ROWS_OF_A_FILE = 16
_PROBED = 32
_EVEN_STEPS = np.arange(_PROBED)
_READERS = 8  # at most: every worker gets all that each has read


@dataclass
class Piece:
    """Consecutive cells of a column that were stored alike; of a stored list, its items."""

    column: Any  # Cells; or 64-bit floats or durations, which are slow to write as text
    stored: str  # as ``stored_kind`` says; "absent" if its file lacks the column
    thousands: str
    is_list: bool = False
    is_categorical: bool = False
    rounded_floats: int = 0

    @cached_property
    def cells(self) -> Cells:
        return self.column if isinstance(self.column, Cells) else cells_of(self.column)

    @cached_property
    def shapes(self) -> NDArray[np.uint32]:
        return self.cells.shapes(self.thousands)


class Ranking:
    """The ``order`` of the finite ``values``, and the ``distinct`` ones with their ``counts``."""

    def __init__(self, values: NDArray[Any]) -> None:
        self.values, self.full_order = values, values.argsort()
        self.order = self.full_order[np.isfinite(values)[self.full_order]]
        rising, is_first = values[self.order], np.ones(len(self.order) + 1, np.bool_)
        is_first[1:-1] = rising[1:] != rising[:-1]
        edges = is_first.nonzero()[0]
        self.starts, self.counts = edges[:-1], edges[1:] - edges[:-1]
        self.distinct = rising[self.starts]

    @property
    def are_whole(self) -> bool:
        return not np.count_nonzero(self.distinct != np.rint(self.distinct))

    @property
    def unknown_share(self) -> float:
        """The share of values that occur once estimates that of new ones (Good and Turing)."""
        return round(int(np.count_nonzero(self.counts == 1)) / max(len(self.order), 1), 3)


def _remembered(method: Callable[[Any, Any], Result]) -> Callable[[Any, Any], Result]:
    def remembering(self: Any, argument: Any) -> Result:
        if (result := self._results.get((method, argument))) is None:
            result = self._results[method, argument] = method(self, argument)
        return result

    return remembering


class SampledColumn:
    def __init__(self, pieces: list[Piece], rows: int, is_whole: bool) -> None:
        self._unmerged, self.rows = pieces, rows
        self.is_whole = is_whole
        """Whether these are all the rows of the table."""
        self.has_all_shapes = is_whole
        """Whether ``written_shapes`` are those of all the rows."""
        self._results: dict[Any, Any] = {}

    def __copy__(self) -> "SampledColumn":
        twin = SampledColumn(self._unmerged, self.rows, self.is_whole)
        vars(twin).update(vars(self), _results=dict(self._results))
        return twin

    def __len__(self) -> int:
        return sum([len(piece.column) for piece in self.pieces])

    @cached_property
    def pieces(self) -> list[Piece]:
        self._unmerged = _merged(self._unmerged)
        return self._unmerged

    @cached_property
    def cells(self) -> Cells:
        return _joined([piece.cells for piece in self.pieces], concatenate)

    @cached_property
    def date_order(self) -> str:
        return date_order(self.cells)

    @cached_property
    def shapes(self) -> NDArray[np.uint32]:
        return _joined([piece.shapes for piece in self.pieces])

    @cached_property
    def written_shapes(self) -> set[int] | None:
        """The shapes of the cells that were stored as text; None if there are no such cells."""
        written = [piece for piece in self.pieces if piece.stored == "text"]
        return set().union(*map(shapes_in, written)) if written else None

    @_remembered
    def may_be(self, kind: str) -> bool:
        """Rule out from a few cells what would be slow to try on all: words are slow as dates."""
        if kind == "number" and all(piece.stored == kind for piece in self.pieces):
            return True
        states = self._probe.read(kind, "?")[1].tobytes()
        return states.count(INVALID) <= max(len(states) - states.count(EMPTY), _PROBED // 4) // 2

    @cached_property
    def _probe(self) -> Cells:
        cells = self.cells
        return cells.take(_EVEN_STEPS * len(cells) // _PROBED) if len(cells) else cells

    @_remembered
    def read(self, kind: str) -> Read:
        """Return the cells as ``values_as`` reads them."""
        reads = [
            values_as(kind, it.column, self.date_order if kind == "time" else it.thousands)
            for it in self.pieces
        ]
        return _joined([it[0] for it in reads]), _joined([it[1] for it in reads])

    @_remembered
    def ranked(self, kind: str) -> Ranking:
        return Ranking(self.read(kind)[0])

    @_remembered
    def ids(self, spelling: Spelling) -> tuple[Ids, Ranking]:
        ids = Ids(self.cells, spelling, "", self.pieces[0].thousands, plain)
        return ids, Ranking(ids.keys)

    @_remembered
    def first_rows(self, spelling: Spelling) -> NDArray[np.int64]:
        """Return the rows in which an id comes for the first time."""
        ids, ranking = self.ids(spelling)
        rows = np.sort(np.minimum.reduceat(ranking.order, ranking.starts))
        return rows[~ids.missing[rows]]

    def items(self, separator: str) -> "SampledColumn":
        """Return the items of a column of lists."""
        return self.mapped(lambda it: it.column if it.is_list else items_of(it.cells, separator)[1])

    def mapped(self, cells: Callable[[Piece], Any] = attrgetter("column")) -> "SampledColumn":
        """Return a copy with other ``cells``, and with nothing worked out."""
        pieces = [replace(piece, column=cells(piece)) for piece in self.pieces]
        return SampledColumn(pieces, self.rows, self.is_whole)


class Sampler:
    """Reads some of a table's rows, or all. Collective, unless ``ps`` is None."""

    def __init__(self, table: Table, ps: Any, skip_bad_lines: bool) -> None:
        self.table, self.ps, self._skip_bad_lines = table, ps, skip_bad_lines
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
        # Parquet decodes all rows above a run, but only of the columns that are asked for.
        if self.ps and self.table.parts == 1 and self.table.files[0].kind == "parquet":
            count = min(self.ps.size, _READERS, len(names))
            shares = [(names[first::count], runs) for first in range(count)]
        else:
            size = -(-len(runs) // _READERS)
            shares = [(names, runs[first : first + size]) for first in range(0, len(runs), size)]
        # To read one run takes less time than to send it.
        ps = self.ps if self.ps and (len(runs) > 1 or self.ps.size > _READERS) else None
        cursor = lru_cache(1)(self._cursor)
        found = share_out(ps, lambda it: self._read_runs(cursor(tuple(it[0])), *it), shares)
        if not any(pieces.get(names[0]) for pieces in found):
            raise InputError(f"there is nothing to train on in {self.table}")
        rows = sum(stop - start for start, stop in runs)
        return {
            name: SampledColumn(
                [it for some in found for it in some.get(name, ())], rows, rows == self.rows
            )
            for name in names
        }

    def distinct(self, finders: dict[str, Callable[[Piece], set[Any]]]) -> dict[str, set[Any]]:
        """Return all that each column's finder finds in the whole table."""
        table, names = self.table, list(finders)
        count = self.ps.size if self.ps and (table.seekable or table.parts > 1) else 1
        cursor = self._cursor(names)

        def find(share: int) -> dict[str, set[Any]]:
            found: dict[str, set[Any]] = {name: set() for name in names}
            start, stop = (self.rows * edge // count for edge in (share, share + 1))
            for records in cursor.read(start, stop):
                for name, piece in _pieces(records, names):
                    found[name] |= finders[name](piece)
            return found

        shares = share_out(self.ps, find, range(count)) if names else []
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
        return {name: _merged(it) for name, it in found.items()} if len(runs) > 1 else found


def shapes_in(piece: Piece) -> set[int]:
    """Return the shapes of a piece's cells, if they were stored as text."""
    if piece.stored != "text":
        return set()
    shapes = np.sort(piece.shapes)
    return {*shapes[:1].tolist(), *shapes[1:][shapes[1:] != shapes[:-1]].tolist()}


def _joined(parts: list[Any], join: Callable[[list[Any]], Any] = np.concatenate) -> Any:
    return parts[0] if len(parts) == 1 else join(parts)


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
            is_kept = items.type == pa.float64() or pa.types.is_duration(items.type)
            kept = pa.concat_arrays([items]) if is_kept else cells_of(items)
            piece = kept, kind, thousands, stored == "list", name in declared, rounded
            yield name, Piece(*piece)


def _merged(pieces: list[Piece]) -> list[Piece]:
    """Join neighbours that were stored alike. The copy does not keep their blocks of text alive."""
    if len(pieces) == 1:
        return pieces
    merged = []
    how = attrgetter("stored", "thousands", "is_list", "is_categorical")
    for _, group in groupby(pieces, lambda it: (how(it), getattr(it.column, "type", None))):
        alike = list(group)
        join = concatenate if isinstance(alike[0].column, Cells) else pa.concat_arrays
        column = join([piece.column for piece in alike])
        rounded = sum(piece.rounded_floats for piece in alike)
        merged.append(replace(alike[0], column=column, rounded_floats=rounded))
    return merged
