"""Writes names and vectors in word2vec's text format."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any

import numpy as np

from mpips._answers.vectors import Vectors
from mpips._checkpoint.export import replacing
from mpips.data import hash_strings
from mpips.errors import InputError

log = logging.getLogger("mpips")

_BLOCK_NUMBERS = 1 << 20


def write_vec(vectors: Vectors, path: Path) -> None:
    """Write the count and the dimension, and then a line for each name and its numbers."""
    from pyarrow import compute

    step, changed = max(1, _BLOCK_NUMBERS // vectors.table.dim), [np.empty(0, np.uint64)]
    with replacing(path) as partial, partial.open("wb") as file:
        file.write(b"%d %d\n" % (len(vectors.table), vectors.dim))
        for keys, rows in vectors.table.scan():
            for start in range(0, len(keys), step):
                names = vectors.names_of(keys[start : start + step])
                # A blank would end the name.
                words = compute.replace_substring_regex(names, r"\s|^$", "_")
                changed.append(_distinct(vectors, words.filter(compute.not_equal(names, words))))
                file.write(_lines(words, vectors.of(rows[start : start + step])))
        hashes = np.concatenate(changed)
        if len(np.unique(hashes)) < len(hashes):
            raise _ambiguous("two names")
    if len(hashes):
        log.warning("%d names have _ in place of blanks; .parquet keeps them exact", len(hashes))


def _distinct(vectors: Vectors, changed: Any) -> Any:
    """Return the hashes of names that have been changed, none of which another row may have."""
    taken = vectors.is_stored(vectors.keys_of(changed))
    if taken.any():
        raise _ambiguous(f"{changed[int(taken.argmax())].as_py()!r} and another name")
    return hash_strings(changed)


def _ambiguous(names: str) -> InputError:
    return InputError(
        f"{names} would be the same in a .vec file, which writes blanks as _; export to .parquet"
    )


def _lines(words: Any, rows: Any) -> Any:
    import pyarrow as pa
    from pyarrow import compute

    from mpips.data._arrow import array_of

    count, dim = rows.shape
    numbers = array_of(rows.ravel().astype(np.result_type(rows, np.float32))).cast(words.type)
    lists = pa.LargeListArray.from_arrays(array_of(np.arange(count + 1) * dim), numbers)
    blank, end, nothing = (pa.scalar(text, words.type) for text in (" ", "\n", ""))
    parts = words, blank, compute.binary_join(lists, blank), end
    _, offsets, text = compute.binary_join_element_wise(*parts, nothing).buffers()
    return text[: np.frombuffer(offsets, np.int64)[count]]
