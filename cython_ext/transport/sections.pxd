# The format of a request. It is a sequence of sections, each about one shard: a head, the keys and
# the rows. Its reply has a slot for each section: a pull's rows, or a number for any other.
# Each of these parts begins at a multiple of 8 bytes.
from libc.stdint cimport int32_t, int64_t


cdef enum:
    PULL = 0
    PUSH = 1
    PUT = 2
    DELETE = 3
    EARLY_PUSH = 4  # a piece of a push but its last: it is neither counted nor answered
    # The halves of an exchange, in the format of links.pyx. The push has the pull's ticket.
    EXCHANGE_PULL = 5
    EXCHANGE_PUSH = 6
    SIGHTINGS = 7  # keys alone, each of which counts as a push towards admission


cdef struct section_head:
    int32_t table, server, op, ticket
    int32_t worker, thread, running, pushes  # with the next line, the stamp
    int64_t clock, floor
    int64_t count, key_bytes, row_bytes
    int64_t reply_bytes  # the size of its slot; a pull that is not plain may use less


cdef inline bint is_pull(int op) noexcept:
    return op == PULL or op == EXCHANGE_PULL


cdef inline bint is_push(int op) noexcept:
    return op == PUSH or op == EXCHANGE_PUSH


cdef inline object stamp_of(const section_head* head, stamp_type):
    fields = head.worker, head.thread, head.clock, head.floor, head.running, head.pushes
    return tuple.__new__(stamp_type, fields)
