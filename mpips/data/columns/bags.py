"""Columns that give any count of keys in a row: lists, text and matrices."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.readers.cells import Cells
from mpips._kernels.readers.codes import first_in_row
from mpips.data.columns.hashing import NameKeys, hash_strings
from mpips.data.columns.ids import Ids, Spelling
from mpips.data.columns.words import word_cells
from mpips.data.tables.arrow import values_of

# The offsets of each row's entries, and their keys and values.
Bag: TypeAlias = tuple[NDArray[np.int64], NDArray[np.uint64], NDArray[np.float32]]

PAIR_VALUE = 0.4  # beside 1 for a word
TEXT_LENGTH = 3.0  # the Euclidean length of a cell's values
_AS_IT_IS = Spelling(folds=0)


def items_as_bag(
    offsets: NDArray[np.int64], items: Ids, empty_name: str, name_keys: NameKeys | None
) -> Bag:
    """Return a key for each item, with values of length 1. An empty list has a key of its own."""
    keys = items.keys
    if (missing := items.missing).any():
        present = np.flatnonzero(~missing)
        offsets, keys = present.searchsorted(offsets), keys[present]
    counts = np.diff(offsets)
    if len(empty := np.flatnonzero(counts == 0)):
        empty_key = hash_strings([empty_name])
        if name_keys:
            name_keys([empty_name], keys=empty_key)
        keys, counts = np.insert(keys, offsets[empty], empty_key[0]), np.maximum(counts, 1)
        offsets = np.append(0, np.cumsum(counts))
    return offsets, keys, np.repeat((counts**-0.5).astype(np.float32), counts)


def terms_of(texts: Cells, prefix: str, name_keys: NameKeys | None) -> Bag:
    """Return the distinct words and pairs of words of each text, scaled to one length."""
    offsets, words = word_cells(texts)
    count = len(texts)
    rows = np.repeat(np.arange(count), np.diff(offsets))
    firsts = np.flatnonzero(rows[:-1] == rows[1:])
    pairs = words.take(firsts + 1).joined(b" ", before=words.take(firsts))
    terms = [Ids(cells, _AS_IT_IS, prefix) for cells in (words, pairs)]
    for ids in terms:
        ids.name(name_keys)
    rows, keys = np.concatenate([rows, rows[firsts]]), np.concatenate([ids.keys for ids in terms])
    values = np.repeat([1, PAIR_VALUE], [len(words), len(pairs)])
    order = np.argsort(rows, kind="stable")
    order = order[first_in_row(rows[order], keys[order])]
    rows, keys, values = rows[order], keys[order], values[order]
    lengths = np.sqrt(np.bincount(rows, values * values, count))
    offsets = np.searchsorted(rows, np.arange(count + 1))
    return offsets, keys, (TEXT_LENGTH * values / lengths[rows]).astype(np.float32)


def matrix_entries(array: Any) -> Bag:
    """Return the entries of a matrix's rows that are neither zero nor NaN."""
    offsets = values_of(array.offsets) - values_of(array.offsets)[0]
    indices, values = map(values_of, array.flatten().flatten())
    present = np.flatnonzero(np.abs(values) > 0)
    return np.searchsorted(present, offsets), indices[present].astype(np.uint64), values[present]


def rows_with(marked: NDArray[np.bool_], offsets: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Mark the rows that have a marked entry."""
    return np.diff(np.flatnonzero(marked).searchsorted(offsets)) > 0
