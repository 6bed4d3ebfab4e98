"""Rows that come as dicts, a few at a time, and must be answered at once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.readers import dict_rows as kernel
from mpips._kernels.readers.cells import EMPTY, GOOD, Cells
from mpips._kernels.readers.coder import Coder
from mpips.data.columns.batch import Batch
from mpips.data.columns.columns import Columns
from mpips.data.columns.dict_values import DictValues, is_list, stored_times
from mpips.data.columns.encoded import Codebook, Encoded, EncodedRows
from mpips.data.columns.encoding import Encoding
from mpips.data.columns.schema import Feature
from mpips.data.columns.values import date_order
from mpips.data.files.file import File
from mpips.data.tables.arrow import array_of, pa, strings_of
from mpips.data.tables.records import Part, Records


class DictEncoder:
    """Gives the batches that a file of the same rows would. Threads may share it.

    One kernel does it all for categories, numbers, times and lists. Any other schema, and any cell
    that needs a message, goes through the ``Encoding`` of files.
    """

    def __init__(self, columns: Columns) -> None:
        self._book = book = Codebook(columns._decided)
        self._features = features = [*book.coded, *book.bags]
        self.columns, self._raw_numbers = book.columns, columns.raw_numbers
        others = [*filter(None, [columns.label, columns.weight]), *columns.unused]
        self._values = DictValues(features, others)
        self._ways = bytes(map(_way_of, features))
        self._lists = {feature.name for feature in book.bags if feature.kind == "list"}
        self._coder = None
        if all(map(_is_plain, features)) and not (book.crosses or self._raw_numbers):
            lists = Coder(len(book.bags))
            for feature in book.bags:
                assert feature.spelling
                lists.add(feature.prefix.encode(), feature.spelling.rules())
            layout = *book.codes, book.bin_keys
            places = self._values.places
            self._coder = kernel.DictCoder(
                book.coder, layout, lists, book.first_bag, self._ways, places
            )

    def is_row(self, given: Any) -> bool:
        """Say whether a dict is one row. The other kind has a list of cells for each column."""
        for value in given.values():
            if not is_list(value):
                return True
        places = {key: self._values.place_of(key, {}) for key in given}
        cells = {self._features[at].name: given[key] for key, at in places.items() if at >= 0}
        return all(name in self._lists and not any(map(is_list, it)) for name, it in cells.items())

    def margins(self, rows: list[Any], scorer: Any) -> NDArray[np.float64] | None:
        """Return what a kernel's ``scorer`` makes of the rows, unless they need a ``batch``."""
        return self._coder.margins(rows, self._values, scorer) if self._coder else None

    def batch(self, rows: list[Any], first: int = 0) -> Batch:
        """Messages count the rows from ``first``."""
        book = self._book
        if not (entries := self._coder and self._coder.entries(rows, self._values)):
            encoded = EncodedRows(book, len(rows), self._encoded)
            encoded.add(
                Records(
                    _DICTS,
                    np.arange(len(rows)),
                    lambda row: first + row + 1,
                    arrays=self._columns(rows),
                )
            )
            return encoded[:]
        offsets, keys, values, fields = entries
        labels = np.zeros(len(rows), np.float32)
        return Batch(
            labels, offsets, keys, values, None, None, None, fields, book.columns, book.first_bag
        )

    def _columns(self, rows: list[Any]) -> dict[str, Any]:
        *bounds, text, items = kernel.cells_of(rows, self._ways, self._values.places, self._values)
        columns = {}
        for feature, starts, ends in zip(self._features, *bounds, strict=True):
            if feature.kind == "list":
                columns[feature.name] = _lists(starts, ends, items)
            elif feature.version == 1 and (times := stored_times(rows, feature)) is not None:
                columns[feature.name] = times
            else:
                columns[feature.name] = _or_times(feature, Cells(starts, ends, text))
        return columns

    def _encoded(self, records: Records, codes: NDArray[np.uint64]) -> Encoded:
        book = self._book
        work = Encoding(
            records, book, None, lambda records, name: date_order(records.columns[name])
        )
        numbers = np.empty((len(records), len(book.coded))) if self._raw_numbers else None
        work.write_codes(codes, numbers, np.zeros(len(book.coded), np.uint8))
        bags = list(map(work.bag, book.bags))
        if work.problem:
            raise records.error(int(work.bad.argmax()), work.problem)
        numbers = None if numbers is None else numbers[:, book.numbers]
        return Encoded(work.labels(None, None), None, bags, numbers, None)


class _Dicts(Part):
    def entry(self, row: int) -> int:
        return row

    def stretches(self, *_: Any) -> Any:
        return iter(())


_DICTS = _Dicts(File("the dicts", 0, "memory"), ())


def _is_plain(feature: Feature) -> bool:
    has_clock = feature.spelling and feature.spelling.clock
    return feature.version > 1 and feature.kind != "text" and not has_clock


def _way_of(feature: Feature) -> int:
    if feature.spelling and feature.spelling.needs_text:
        return kernel.NO_NUMBERS + kernel.ITEMS * (feature.kind == "list")
    return {"number": kernel.NUMBERS, "list": kernel.ITEMS}.get(feature.kind, 0)


def _lists(starts: NDArray[np.int32], ends: NDArray[np.int32], items: Cells) -> Any:
    offsets = np.append(0, np.cumsum(ends - starts))
    places = np.repeat(starts - offsets[:-1], ends - starts) + np.arange(offsets[-1])
    return pa.LargeListArray.from_arrays(array_of(offsets), strings_of(items.take(places)))


def _or_times(feature: Feature, cells: Cells) -> Any:
    """A column that held Unix times in training also takes stored times."""
    if not (feature.span and feature.kind == "number"):
        return cells
    seconds, states = cells.read("time", "?")
    if states.max() > EMPTY or GOOD not in states:
        return cells
    return pa.array(np.nan_to_num(seconds * 1e6).round().astype("M8[us]"), mask=states == EMPTY)
