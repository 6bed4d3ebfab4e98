"""Writes names and vectors in word2vec's text format."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from mpips._files import output_file
from mpips.data.formats.vectors import as_words, escaped
from mpips.errors import InputError
from mpips.training._vectors import Vectors

log = logging.getLogger("mpips")

_BLOCK_NUMBERS = 1 << 20


def write_vec(vectors: Vectors, path: Path, inputs: list[str]) -> None:
    """Write the count and the dimension, and then a line for each name and its numbers."""
    step, changed = max(1, _BLOCK_NUMBERS // vectors.table.dim), 0
    with output_file(path, inputs) as partial, partial.open("wb") as file:
        file.write(b"%d %d\n" % (len(vectors.table), vectors.dim))
        for keys, rows in vectors.table.scan():
            for start in range(0, len(keys), step):
                words, count = _words(vectors, vectors.names_of(keys[start : start + step]))
                file.write(_lines(words, vectors.of(rows[start : start + step])))
                changed += count
    if changed:
        log.info("%d names have _ or %%20 in place of blanks, as the format needs", changed)


def _words(vectors: Vectors, names: Any) -> tuple[Any, int]:
    """Return a word for each name that no other row's name equals, and how many differ from it."""
    from pyarrow import compute

    def is_taken(words: Any) -> Any:
        is_stored = vectors.as_arrow(vectors.is_stored(vectors.keys_of(words)))
        return compute.and_(is_stored, compute.not_equal(words, names))

    words = as_words(names)
    if changed := compute.not_equal(words, names).true_count:
        words = compute.if_else(is_taken(words), escaped(names), words)
        if len(taken := words.filter(is_taken(words))):
            raise InputError(
                f"{taken[0].as_py()!r} and another name would be the same in a .vec file, which "
                "cannot hold blanks; export to .parquet"
            )
    return words, changed


def _lines(words: Any, rows: Any) -> Any:
    import pyarrow as pa
    from pyarrow import compute

    from mpips.data.tables.arrow import array_of, scalar_of

    count, dim = rows.shape
    numbers = array_of(rows.ravel().astype(np.result_type(rows, np.float32))).cast(words.type)
    lists = pa.LargeListArray.from_arrays(array_of(np.arange(count + 1) * dim), numbers)
    blank, end, nothing = (scalar_of(text, words.type) for text in (" ", "\n", ""))
    parts = words, blank, compute.binary_join(lists, blank), end
    _, offsets, text = compute.binary_join_element_wise(*parts, nothing).buffers()
    return text[: np.frombuffer(offsets, np.int64)[count]]
