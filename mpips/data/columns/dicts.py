"""Rows that come as dicts, a few at a time, and must be answered at once."""

import math
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.readers import dict_rows as kernel
from mpips._kernels.readers.cells import EMPTY, GOOD, VERSION_1, Cells
from mpips._kernels.readers.coder import Coder
from mpips.data.columns.bags import PAIR_VALUE, TEXT_LENGTH
from mpips.data.columns.batch import Batch
from mpips.data.columns.columns import Columns
from mpips.data.columns.dict_values import DictValues, has_times, is_list, stored_times
from mpips.data.columns.encoded import Codebook, Encoded, EncodedRows, cross_keys
from mpips.data.columns.encoding import Encoding, middle_bins
from mpips.data.columns.ids import Spelling
from mpips.data.columns.schema import Feature, Schema
from mpips.data.columns.values import date_order
from mpips.data.files.file import File
from mpips.data.tables.arrow import array_of, cells_from, pa, strings_of
from mpips.data.tables.records import Part, Records
from mpips.errors import InputError

_ROWS_OF_TEXT = 16  # more are split into words faster together than one by one


class DictEncoder:
    """Gives the batches that a file of the same rows would. Threads may share it.

    One kernel does it all, as a rule. A cell that needs a message, and many rows of text, go
    through the ``Encoding`` of files.
    """

    def __init__(self, columns: Columns) -> None:
        schema = columns._decided
        self._book = book = Codebook(schema)
        self._features = features = [*book.coded, *book.bags]
        self.columns, self._raw_numbers = book.columns, columns.raw_numbers
        others = [*filter(None, [columns.label, columns.weight]), *columns.unused]
        self._values = DictValues(features, others)
        self._ways = bytes(map(_way_of, features))
        self._lists = {feature.name for feature in book.bags if feature.kind == "list"}
        self._most_rows = _ROWS_OF_TEXT if len(self._lists) < len(book.bags) else math.inf
        self._is_old = any(feature.version == 1 for feature in features)
        is_plain = all(map(_is_plain, features)) and not self._raw_numbers
        self._coder = _coder_of(schema, self._values) if is_plain else None

    def is_row(self, given: Any) -> bool:
        """Say whether a dict is one row. The other kind has a list of cells for each column."""
        for value in given.values():
            if not (is_list(value) or isinstance(value, dict)):
                return True
        places = {key: self._values.place_of(key, {}) for key in given}
        cells = {self._features[at].name: given[key] for key, at in places.items() if at >= 0}
        if given and not cells:
            raise InputError(
                f"the dict holds only lists or dicts, under keys such as {next(iter(given))!r} "
                f"that are none of the model's columns ({', '.join(self.columns[:5])}); "
                "give a row, or a list of rows"
            )
        return all(name in self._lists and not any(map(is_list, it)) for name, it in cells.items())

    def margins(self, rows: list[Any], scorer: Any) -> NDArray[np.float64] | None:
        """Return what a kernel's ``scorer`` makes of the rows, unless they need a ``batch``."""
        if not (self._coder and self._suit_the_kernel(rows)):
            return None
        return self._coder.margins(rows, self._values, scorer)

    def batch(self, rows: list[Any], first: int = 0) -> Batch:
        """Messages count the rows from ``first``."""
        book = self._book
        coder = self._coder if self._suit_the_kernel(rows) else None
        if not (entries := coder and coder.entries(rows, self._values)):
            records = Records(_DICTS, np.arange(len(rows)), (first + 1).__add__)
            records.columns = self._columns(rows)
            encoded = EncodedRows(book, len(rows), self._encoded)
            encoded.add(records)
            return encoded[:]
        offsets, keys, values, fields = entries
        labels = np.zeros(len(rows), np.float32)
        return Batch(
            labels, offsets, keys, values, None, None, None, fields, book.columns, book.first_bag
        )

    def _suit_the_kernel(self, rows: list[Any]) -> bool:
        return len(rows) <= self._most_rows and not (self._is_old and has_times(rows))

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
        work = Encoding(records, self._book, None, lambda it, name: date_order(it.columns[name]))
        marks = np.zeros(len(self._book.coded), np.uint8)
        bags, numbers = work.features(codes, marks, self._raw_numbers)
        if work.problem:
            raise records.error(int(work.bad.argmax()), work.problem)
        return Encoded(work.labels(None, None), None, bags, numbers, None)


_DICTS = Part(File("the dicts", 0, "memory"), ())


def _is_plain(feature: Feature) -> bool:
    rounds_times = feature.version == 1 and feature.kind == "time" and feature.scale
    return not (rounds_times or (feature.spelling and feature.spelling.clock))


def _coder_of(schema: Schema, values: DictValues) -> kernel.DictCoder:
    # Files have the spelling of version 1 done before their coder, and here it is done within.
    features = [
        it._replace(spelling=Spelling(VERSION_1)) if it.version == 1 and it.spelling else it
        for it in schema.features
    ]
    book = Codebook(replace(schema, features=tuple(features)))
    coder, ways = Coder(len(book.bags)), bytes(map(_way_of, book.coded))
    for feature in book.bags:
        assert feature.spelling
        is_list = feature.kind == "list"
        coder.add(feature.prefix.encode(), feature.spelling.rules() if is_list else None)
        ways += bytes([_way_of(feature) if is_list else kernel.ITEMS + kernel.WORDS])
    bags = coder, book.first_bag, PAIR_VALUE, TEXT_LENGTH
    layout = *book.codes, book.bin_keys
    return kernel.DictCoder(book.coder, layout, _crosses(book), bags, ways, values.places)


def _crosses(book: Codebook) -> tuple[list[tuple[int, int, bool]], Cells]:
    parts, bin_names = [], [""] * len(book.bin_keys)
    for cross in book.crosses:
        for by_bins, (count, feature) in product(range(cross_keys(cross)), enumerate(cross, 1)):
            place = -1
            if not feature.spelling or (by_bins and feature.has_edges):
                part, names = middle_bins(feature)
                place, first = book.bins[feature.name, part]
                bin_names[first : first + len(names)] = names
            parts.append((book.places[feature.name], place, count == len(cross)))
    return parts, cells_from(bin_names)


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
