"""Turning text into keys."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.readers import text
from mpips._kernels.readers.cells import Cells
from mpips.data.tables.arrow import is_text, text_cells

# `ps.name_keys`, which readers call as `name_keys(spell, keys=keys)` to keep the names of keys.
NameKeys: TypeAlias = Callable[..., Any]


def hash_strings(strings: Iterable[str | bytes]) -> NDArray[np.uint64]:
    """Return a key for each string, the same on every machine and in every release.

    The key is the 64-bit FNV-1a hash of the UTF-8 bytes, passed through the finalizer of
    SplitMix64. An array of strings, NumPy's or Arrow's, gives keys of the same shape.
    """
    if isinstance(strings, str | bytes):
        raise TypeError("hash_strings takes a list of strings; write hash_strings([text])")
    if isinstance(strings, np.ndarray):
        return text.hash_strings(strings.ravel().tolist()).reshape(strings.shape)
    if isinstance(strings, Cells):
        return strings.hash()
    if type(strings).__module__.startswith("pyarrow"):
        return _hash_arrow(strings)
    return text.hash_strings(list(strings))


def _hash_arrow(strings: Any) -> NDArray[np.uint64]:
    if not is_text(getattr(strings.type, "value_type", strings.type)) or strings.null_count:
        found = "null" if strings.null_count else strings.type
        raise TypeError(f"an item is {found}; only str and bytes are hashed")
    chunks = getattr(strings, "chunks", [strings])
    keys = [
        text_cells(chunk.dictionary_decode() if hasattr(chunk, "dictionary") else chunk).hash()
        for chunk in chunks
    ]
    return np.concatenate([np.empty(0, np.uint64), *keys])
