"""Finding the rows of a saved table without the GIL, for the kernels that score dicts."""

from libc.stdint cimport uint64_t, uintptr_t

from key_map cimport key_map, map_prefetch, map_seek, map_slot
from mixer cimport prefetch


cdef inline key_map indexed(table, dtype, list owned) except *:
    """Copy the rows into memory, which ``owned`` keeps alive."""
    import numpy as np

    from mpips._kernels.store.row_index import RowIndex

    index = RowIndex(len(table), table.dim * np.dtype(dtype).itemsize)
    for keys, rows in table.scan():
        index.add(keys, np.ascontiguousarray(rows, dtype).view(np.uint8))
    owned.append(index)
    return key_map(<map_slot*><uintptr_t>index.slots.ctypes.data, len(index.slots))


cdef inline void find(
    const key_map* table, const uint64_t* keys, Py_ssize_t count, const void** rows
) noexcept nogil:
    """A missing key gets a null pointer."""
    cdef Py_ssize_t j
    for j in range(count):
        map_prefetch(table, keys[j])
    for j in range(count):
        rows[j] = <const void*><uintptr_t>map_seek(table, keys[j]).value
        prefetch(rows[j])
