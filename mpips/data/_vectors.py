"""Reads named vectors, from word2vec's text format or from Parquet."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute, parquet

from mpips.data._arrow import nulls_of, values_of
from mpips.data._files import File
from mpips.data._text import Block, byte_ranges, quote, read_blocks
from mpips.errors import InputError

_HEADER = re.compile(rb"\s*(\d+)[ \t]+(\d+)[ \t]*\n")
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_BATCH_ROWS = 8192
_ESCAPED = "% \t\n\v\f\r"


class NamedVectors(NamedTuple):
    table: str | None
    """Which table they are from, if the file says so."""
    names: Any
    rows: NDArray[np.float32]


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


def as_names(words: Any) -> Any:
    """Return the names with blanks that the ``words`` of a .vec file may stand for."""
    names = words
    for character in reversed(_ESCAPED):
        names = compute.replace_substring(names, f"%{ord(character):02X}", character)
    is_escaped = compute.match_substring(words, "%")
    return compute.if_else(is_escaped, names, compute.replace_substring(words, "_", " "))


def read_vectors(file: File, part: tuple[int, int]) -> Iterator[NamedVectors]:
    """Yield share ``part`` of the file's vectors."""
    return _from_parquet(file, part) if file.kind == "parquet" else _from_text(file, part)


def promised_count(file: File) -> int | None:
    """Return how many vectors the first line of a text file announces, if it does."""
    head = None if file.kind == "parquet" else next(read_blocks(file), None)
    header = head and _HEADER.match(head.text)
    return int(header[1]) if header else None


def _from_text(file: File, part: tuple[int, int]) -> Iterator[NamedVectors]:
    head = next(read_blocks(file), None)
    if head is None:
        return
    header = _HEADER.match(head.text)
    dim = int(header[2]) if header else len(head.text.lstrip().partition(b"\n")[0].split()) - 1
    for _, begin, end in byte_ranges([file], *part):
        for block in read_blocks(file, begin, end):
            yield _parse(block, dim, header[0].count(b"\n") if header and not block.begin else 0)


def _parse(block: Block, dim: int, lines_above: int) -> NamedVectors:
    text = pa.array([block.text.decode(errors="replace")], pa.large_string())
    lines = compute.ascii_trim_whitespace(compute.split_pattern(text, "\n").flatten())
    used = np.flatnonzero(values_of(compute.binary_length(lines)))
    used = used[used >= lines_above]
    fields = compute.ascii_split_whitespace(lines.take(used))
    counts = values_of(compute.list_value_length(fields)) - 1
    if len(wrong := np.flatnonzero((counts != dim) | (counts < 1))):
        raise block.error(
            int(used[wrong[0]]),
            f"expected a name and {dim or 'some'} numbers, as in word2vec's text format, and found "
            f"{counts[wrong[0]] + 1} fields; a name cannot hold blanks, and the file must be text",
        )
    numerals = compute.list_slice(fields, 1).flatten()
    is_number = compute.match_substring_regex(numerals, _NUMBER)
    numbers = values_of(compute.if_else(is_number, numerals, "nan").cast(pa.float32()))
    if len(wrong := np.flatnonzero(~np.isfinite(numbers))):
        shown = quote(numerals[int(wrong[0])].as_py().encode())
        raise block.error(int(used[wrong[0] // dim]), f"{shown} is not a finite number; mend it")
    return NamedVectors(None, compute.list_element(fields, 0), numbers.reshape(len(used), dim))


def _from_parquet(file: File, part: tuple[int, int]) -> Iterator[NamedVectors]:
    try:
        source = parquet.ParquetFile(file.path)
        columns = source.schema_arrow.names
        width = sum(bool(re.fullmatch(r"value\d+", name)) for name in columns)
        values = [f"value{place}" for place in range(width or 1)]
        if missing := [name for name in ["name", *values] if name not in columns]:
            raise InputError(
                f"{file.path} has no column {missing[0]!r}; vectors need the columns name, value0, "
                "value1 and so on, as `mpips export --names` writes them"
            )
        groups = list(range(part[0], source.num_row_groups, part[1]))
        for batch in source.iter_batches(_BATCH_ROWS, groups) if groups else ():
            if "table" not in columns:
                yield _of_batch(file, None, batch, values)
                continue
            for table in batch["table"].drop_null().unique().to_pylist():
                own = batch.filter(compute.equal(batch["table"], table))
                yield _of_batch(file, table, own, values)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"cannot read vectors from {file.path}: {error}") from None


def _of_batch(file: File, table: str | None, batch: Any, values: list[str]) -> NamedVectors:
    batch = batch.filter(compute.is_valid(batch["name"]))
    # In an export, the rows of a narrow table are filled up with nulls.
    columns = [batch[name] for name in values]
    while len(columns) > 1 and columns[-1].null_count == len(batch):
        columns.pop()
    numbers = [column.cast(pa.float32(), safe=False) for column in columns]
    rows = np.column_stack([np.where(nulls_of(n), np.nan, values_of(n)) for n in numbers])
    names = batch["name"].cast(pa.large_string())
    if len(wrong := np.flatnonzero(~np.isfinite(rows).all(axis=1))):
        name = names[int(wrong[0])].as_py()
        raise InputError(f"{file.path}: the vector of {name!r} has a missing or infinite number")
    return NamedVectors(table, names, rows)
