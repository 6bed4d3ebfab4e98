"""No single MPI call moves more than a chunk, since counts past 2**31 fail in some libraries."""

import os
from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

CHUNK_BYTES = int(os.environ.get("MPIPS_CHUNK_BYTES", 1 << 28))


def chunks(flat: NDArray[Any]) -> Iterator[tuple[int, NDArray[Any]]]:
    """Yield the offset and the view of each chunk of ``flat``."""
    length = max(1, CHUNK_BYTES // flat.itemsize)
    for offset in range(0, len(flat), length):
        yield offset, flat[offset : offset + length]
