"""The rows from which a table's columns are judged: runs of them, from all over the table.

Values are judged as their text would be, so nothing depends on how the table is stored.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby, pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.readers.bins import Ranking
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
_PROBED, _NAMED_IDS = 32, 256
_EVEN_STEPS = np.arange(_PROBED)
_READERS = 8  # at most: every worker gets all that each has read


class Piece(NamedTuple):
    """Consecutive cells of a column that were stored alike; of a stored list, its items."""

    column: Any  # Cells; or 64-bit floats or durations, which are slow to write as text
    stored: str  # as ``stored_kind`` says; "absent" if its file lacks the column
    thousands: str
    is_list: bool = False
    is_categorical: bool = False
    has_rounded_floats: bool = False

    def written_shapes(self) -> set[int]:
        """Return the shapes of its cells, if they were stored as text."""
        return self.column.distinct_shapes(self.thousands) if self.stored == "text" else set()


def _remembered(method: Callable[..., Result]) -> Callable[..., Result]:
    def remembering(self: "SampledColumn", *arguments: Any) -> Result:
        if (key := (method, arguments)) not in self._results:
            self._results[key] = method(self, *arguments)
        return self._results[key]

    return remembering


class SampledColumn:
    """The ``pieces`` of a column in some ``rows``, which are all of them if it ``is_whole``."""

    def __init__(self, pieces: list[Piece], rows: int, is_whole: bool) -> None:
        self.pieces, self.rows, self.is_whole = pieces, rows, is_whole
        self.all_shapes: set[int] | None = None
        """The written shapes of the whole table, if they were looked for."""
        self._results: dict[Any, Any] = {}

    def __len__(self) -> int:
        return sum([len(piece.column) for piece in self.pieces])

    @property
    def is_list(self) -> bool:
        return any(piece.is_list for piece in self.pieces)

    def forget(self) -> None:
        """Drop all that was worked out, so that the next column can use the same memory."""
        self._results.clear()

    @_remembered
    def cells(self) -> Cells:
        return _joined([cells_of(piece.column) for piece in self._merged()], concatenate)

    @_remembered
    def date_order(self) -> str:
        return date_order(self.cells())

    @_remembered
    def shapes(self) -> NDArray[np.uint32]:
        return _joined([cells_of(it.column).shapes(it.thousands) for it in self._merged()])

    @_remembered
    def written_shapes(self) -> set[int]:
        return set().union(*map(Piece.written_shapes, self._merged()))

    @_remembered
    def distinct_shapes(self) -> set[int]:
        typed = (cells_of(it.column) for it in self._merged() if it.stored != "text")
        return self.written_shapes().union(*map(Cells.distinct_shapes, typed))

    @_remembered
    def may_be(self, kind: str) -> bool:
        """Rule out from a few cells what would be slow to try on all: words are slow as dates."""
        if kind == "number" and all(piece.stored == kind for piece in self.pieces):
            return True
        states = self._probe().read(kind, "?")[1].tobytes()
        return states.count(INVALID) <= max(len(states) - states.count(EMPTY), _PROBED // 4) // 2

    @_remembered
    def read(self, kind: str) -> Read:
        """Return the cells as ``values_as`` reads them."""
        reads = [
            values_as(kind, it.column, self.date_order() if kind == "time" else it.thousands)
            for it in self._merged()
        ]
        return _joined([it[0] for it in reads]), _joined([it[1] for it in reads])

    @_remembered
    def ranked(self, kind: str) -> Ranking:
        return Ranking(self.read(kind)[0])

    @_remembered
    def ids(self, spelling: Spelling) -> tuple[Ranking, int, Cells]:
        """Return the keys; how many different ids are not empty; and the first of those."""
        ids = Ids(self.cells(), spelling, "", self.pieces[0].thousands, plain)
        ranking = Ranking(ids.keys)
        firsts = np.sort(ranking.firsts[~ids.missing[ranking.firsts]])
        return ranking, len(firsts), ids.cells_of(firsts[:_NAMED_IDS])

    def items(self, separator: str) -> "SampledColumn":
        """Return the items of a column of lists."""
        return self.mapped(lambda column: items_of(cells_of(column), separator)[1])

    def mapped(self, change: Callable[[Any], Any]) -> "SampledColumn":
        """Return a copy in which all but stored lists have gone through a ``change``."""
        pieces = [it if it.is_list else it._replace(column=change(it.column)) for it in self.pieces]
        return SampledColumn(pieces, self.rows, self.is_whole)

    @_remembered
    def _merged(self) -> list[Piece]:
        return _merged(self.pieces)

    @_remembered
    def _probe(self) -> Cells:
        cells = self.cells()
        return cells.take(_EVEN_STEPS * len(cells) // _PROBED) if len(cells) else cells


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

    def distinct(self, names: list[str], finder: Callable[[Piece], set[Any]]) -> list[set[Any]]:
        """Return, for each column, all that ``finder`` finds in the whole table."""
        table = self.table
        count = self.ps.size if self.ps and (table.seekable or table.parts > 1) else 1
        cursor = self._cursor(names)

        def find(share: int) -> dict[str, set[Any]]:
            found: dict[str, set[Any]] = {name: set() for name in names}
            start, stop = (self.rows * edge // count for edge in (share, share + 1))
            for records in cursor.read(start, stop):
                for name, piece in _pieces(records, names):
                    found[name] |= finder(piece)
            return found

        shares = share_out(self.ps, find, range(count)) if names else []
        return [set().union(*(share[name] for share in shares)) for name in names]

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
            kind, rounded = stored_kind(items), bool(rounded_floats(items).any())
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
    for _, group in groupby(pieces, lambda it: (it[1:], getattr(it.column, "type", None))):
        alike = list(group)
        join = concatenate if isinstance(alike[0].column, Cells) else pa.concat_arrays
        merged.append(Piece(join([piece.column for piece in alike]), *alike[0][1:]))
    return merged
