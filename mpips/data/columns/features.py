"""A table of features as a format, which ``mpips.data.read`` and ``ps.dataset`` can read."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.readers.cells import Cells
from mpips.data.columns.columns import Columns
from mpips.data.columns.encoded import Encoded, EncodedRows, codebook_of
from mpips.data.columns.encoding import Encoding
from mpips.data.columns.hashing import NameKeys
from mpips.data.columns.labels import Classes
from mpips.data.columns.values import cells_of, date_order
from mpips.data.files.together import all_have
from mpips.data.tables.arrow import pa, strings_of
from mpips.data.tables.dialect import Hints
from mpips.data.tables.format import Encoder, TableFormat
from mpips.data.tables.inputs import Input
from mpips.data.tables.names import places_in, split_names
from mpips.data.tables.records import Part, Places, Records
from mpips.data.tables.table import Table
from mpips.errors import InputError


@dataclass(frozen=True)
class Features(TableFormat):
    columns: Columns

    name = "table"

    @property
    def hints(self) -> Hints:
        return self.columns._hints()

    @property
    def row_bytes(self) -> int:
        return 8 * (self.columns._decided.entries + 1)

    def prepare(self, data: Input, ps: Any, skip_bad_lines: bool) -> "Features":
        """Fit in place, so that a test set read with the same object gets the same keys."""
        # One worker may have read other data with these columns, and would not join in.
        together = ps if all_have(ps, not self.columns.fitted) else None
        vars(self.columns).update(vars(self.columns.fit(data, together, skip_bad_lines)))
        return self

    def encoder(self, table: Table, name_keys: NameKeys | None) -> "FeatureEncoder":
        return FeatureEncoder(self.columns, table, name_keys)

    def digest(self) -> str:
        return self.columns._digest()

    def is_sorted(self, rows: int) -> bool:
        """Nothing is known of the order without labels, or of other data than was fitted."""
        schema = self.columns._decided
        return schema.is_sorted or not self.columns.label or rows != schema.rows


class FeatureEncoder(Encoder):
    def __init__(self, columns: Columns, table: Table, name_keys: NameKeys | None) -> None:
        assert columns._fit
        columns._fit.has_given_keys = True
        self._schema = schema = columns._decided
        self._table, self._name_keys, self._raw_numbers = table, name_keys, columns.raw_numbers
        self._label = None if columns._predicting else columns.label
        self._weight = None if columns._predicting else columns.weight
        self._keep = split_names(columns.keep, table.first_part.names)
        self._classes = None if schema.classes is None else Classes(schema.classes)
        self._date_orders: dict[tuple[str, str], str] = {}
        self._check_matrix()
        self._book = codebook_of(schema)
        self._marks = np.zeros(len(self._book.coded), np.uint8)
        if name_keys:
            name_keys(self._book.names, keys=self._book.keys)

    def columns(self, part: Part) -> Places:
        """Test data may have no weights."""
        features = self._schema.features
        needed = [it.name for it in features if not it.optional] + self._keep
        optional = [it.name for it in features if it.optional]
        if self._weight and places_in(self._table.first_part, (), [self._weight]):
            needed.append(self._weight)
        return places_in(part, [*needed, *filter(None, [self._label])], optional)

    def store(self, capacity: int) -> EncodedRows:
        return EncodedRows(self._book, capacity, self._encoded)

    def encode(self, records: Records) -> EncodedRows:
        rows = self.store(len(records))
        rows.add(records)
        return rows

    def _encoded(self, records: Records, room: NDArray[np.uint64]) -> Encoded | None:
        if not len(records):
            return None
        work = Encoding(records, self._book, self._name_keys, self._date_order)
        labels, weights = work.labels(self._label, self._classes), work.weights(self._weight)
        bags, numbers = work.features(room[: len(records)], self._marks, self._raw_numbers)
        if work.problem:
            return self._encoded(records.reject(work.bad, lambda row: work.problem), room)
        return Encoded(labels, weights, bags, numbers, _kept(records, self._keep))

    def _date_order(self, records: Records, name: str) -> str:
        """Return the order of day and month that any date in the records' file shows."""
        file, orders = records.part.file, self._date_orders
        if orders.get((file.path, name), "?") == "?":
            order = date_order(cells_of(records.columns[name]))
            if order == "?" and file.kind != "pipe" and (file.path, name) not in orders:
                self._table.count()
                index = self._table.files.index(file)
                cursor = self._table.cursor(lambda part: places_in(part, [name]), True)
                others = cursor.read(self._table.starts[index], self._table.starts[index + 1])
                found = (date_order(cells_of(other.columns[name])) for other in others)
                order = next((it for it in found if it != "?"), "?")
            orders[file.path, name] = order
        return orders[file.path, name]

    def _check_matrix(self) -> None:
        trained = next((it.width for it in self._schema.features if it.kind == "matrix"), None)
        given = getattr(self._table.data, "matrix_width", None)
        if trained != given:
            was, now = (
                "a table of named columns" if width is None else f"a matrix of {width} columns"
                for width in (trained, given)
            )
            raise InputError(f"{self._table} is {now}, but the training data was {was}")


def _kept(records: Records, names: list[str]) -> Any:
    """Return columns as an Arrow table, each in one type however its part happens to store it."""
    if not names:
        return None

    def plain(column: Any) -> Any:
        if isinstance(column, Cells):
            return strings_of(column)
        column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
        if getattr(column, "storage", column).type == pa.binary(16):
            return strings_of(cells_of(column))
        return column.cast(pa.string()) if column.type == pa.large_string() else column

    return pa.table({name: plain(records.columns[name]) for name in names})
