"""Named vectors, in word2vec's text format or in a table as ``mpips export`` writes it.

A row's key is the hash of its name, and ``Batch.numbers`` is its vector. ``Batch.kept`` has its
``name``, and its ``table`` if the input says so.
"""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from mpips.data.columns.batch import Batch
from mpips.data.columns.ids import read_ids
from mpips.data.columns.values import cells_of, numbers_of
from mpips.data.files.blocks import Block, first_block, quote
from mpips.data.tables.arrow import array_of, strings_of, values_of
from mpips.data.tables.format import Encoder, Format, LineFormat, Parser, TableFormat
from mpips.data.tables.inputs import Input
from mpips.data.tables.records import Part, Places, Records
from mpips.data.tables.table import Table
from mpips.errors import InputError

_HEADER = re.compile(rb"\s*(\d+)[ \t]+(\d+)[ \t]*\n")
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_ESCAPED = "% \t\n\v\f\r"


class NamedVectors(Format):
    name, labelled = "vectors", False

    def prepare(self, data: Input, ps: Any, skip_bad_lines: bool) -> Format:
        if not (file := data.find(ps)[0]).is_text:
            return VectorTable()
        text = head.text if (head := first_block(file)) else b""
        if header := _HEADER.match(text):
            return VectorLines(int(header[2]), int(header[1]))
        return VectorLines(max(len(text.lstrip().partition(b"\n")[0].split()) - 1, 0))


@dataclass(frozen=True)
class VectorLines(LineFormat):
    dim: int
    count: int | None = None
    """How many vectors the first line announces, if it does."""

    name, labelled = "vectors", False

    def parser(self, head: Block, name_keys: Any) -> Parser:
        header = _HEADER.match(head.text)
        return self._parse, header[0].count(b"\n") if header else 0

    def _parse(self, block: Block) -> Batch:
        text = strings_of(cells_of(block.lines()))
        lines = compute.ascii_trim_whitespace(text)
        used = np.flatnonzero(values_of(compute.binary_length(lines)))
        fields = compute.ascii_split_whitespace(lines.take(array_of(used)))
        counts = values_of(compute.list_value_length(fields)) - 1
        if (wrong := (counts != self.dim) | (counts < 1)).any():
            block.reject(
                used[wrong],
                f"expected a name and {self.dim or 'some'} numbers, as in word2vec's text format, "
                f"and found {counts[wrong][0] + 1} fields (a name cannot hold blanks)",
            )
            used, fields = used[~wrong], fields.take(array_of(np.flatnonzero(~wrong)))
        numerals = compute.list_slice(fields, 1).flatten()
        is_number = compute.match_substring_regex(numerals, _NUMBER)
        numbers = values_of(compute.if_else(is_number, numerals, "nan").cast(pa.float32()))
        rows = numbers.reshape(len(used), self.dim)
        if (wrong := ~np.isfinite(rows).all(axis=1)).any():
            shown = quote(numerals[int(np.isfinite(numbers).argmin())].as_py().encode())
            block.reject(used[wrong], f"{shown} is not a finite number")
        return _batch({"name": compute.list_element(fields, 0)}, rows).take(np.flatnonzero(~wrong))


class VectorTable(TableFormat, Encoder):
    """In an export, the rows of a narrow table are filled up with nulls. They come as NaN."""

    name, labelled = "vectors", False

    def encoder(self, table: Table, name_keys: Any) -> Encoder:
        return self

    def columns(self, part: Part) -> Places:
        width = sum(bool(re.fullmatch(r"value\d+", name)) for name in part.names)
        names = ["name", *(f"value{place}" for place in range(width or 1))]
        places = {name: place for place, name in enumerate(part.names)}
        if missing := [name for name in names if name not in places]:
            raise InputError(
                f"{part} has no column {missing[0]!r}; vectors need the columns name, value0, "
                "value1 and so on, as `mpips export --names` writes them"
            )
        return {name: places[name] for name in [*names, "table"] if name in places}

    def encode(self, records: Records) -> Batch:
        columns = records.pass_over(read_ids(records.columns["name"]).missing).columns
        texts = {n: strings_of(cells_of(columns[n])) for n in ("name", "table") if n in columns}
        values = (columns[f"value{place}"] for place in range(len(columns) - len(texts)))
        return _batch(texts, np.column_stack([numbers_of(each, "")[0] for each in values]))


def _batch(texts: dict[str, Any], rows: NDArray[Any]) -> Batch:
    kept = pa.Table.from_arrays(list(texts.values()), list(texts))
    ones, offsets = np.ones(len(rows), np.float32), np.arange(len(rows) + 1)
    keys = read_ids(texts["name"]).keys
    return Batch(ones, offsets, keys, ones, kept=kept, numbers=rows.astype(np.float64, copy=False))


def as_words(names: Any) -> Any:
    """Return names as a .vec file has them: with _ for a space if that can be undone."""
    is_plain = compute.match_substring_regex(names, r"^[^_%\t-\r]+$")
    is_word = compute.match_substring_regex(names, r"^[^ \t-\r]+$")
    others = compute.if_else(is_word, names, escaped(names))
    return compute.if_else(is_plain, compute.replace_substring(names, " ", "_"), others)


def escaped(names: Any) -> Any:
    """Return names with their blanks written as in a URL. An empty one becomes a lone %."""
    for character in _ESCAPED:
        names = compute.replace_substring(names, character, f"%{ord(character):02X}")
    return compute.replace_substring_regex(names, "^$", "%")


def with_blanks(words: Any) -> Any:
    """Return the names with blanks that the ``words`` of a .vec file may stand for."""
    names = words
    for character in reversed(_ESCAPED):
        names = compute.replace_substring(names, f"%{ord(character):02X}", character)
    is_escaped = compute.match_substring(words, "%")
    return compute.if_else(is_escaped, names, compute.replace_substring(words, "_", " "))
