# The C side of the store, for the modules that wrap it.
from libc.stdint cimport int64_t, uint32_t, uint64_t


cdef extern from "arena.h" nogil:
    ctypedef uint32_t rw_lock
    ctypedef struct arena_t:
        uint64_t size, committed, used

    int64_t PEEK(...)
    void PUBLISH(...)
    void lock_take(rw_lock*, int writing)
    void lock_release(rw_lock*, int writing)
    int commit_memory(char*, uint64_t)
    char* map_aligned_alias(char*, uint64_t, uint64_t)
    int arena_format(arena_t*, uint64_t)
    int order_for(uint64_t bytes)
    uint64_t arena_allocate(arena_t*, int order)
    uint64_t arena_allocate_zeros(arena_t*, int order)
    void arena_free(arena_t*, uint64_t block, int order)


cdef extern from "rows.h" nogil:
    ctypedef struct layout_t:
        int type, rule, init, half
        int64_t dim, value_bytes, row_bytes
        double settings[3]
        double init_settings[2]
        uint64_t stream

    void initial_row(const layout_t*, double lr, uint64_t mixed_key, char*, int64_t)
    void reset_state(const layout_t*, double lr, char*)
    int64_t step_rows(const layout_t*, double lr, char**, const char**, int64_t)
