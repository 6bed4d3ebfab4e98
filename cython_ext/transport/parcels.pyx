"""A queue in a server's arena, by which the workers of its node hand it their requests.

A parcel is a request, in the format of sections.pxd, with room for its reply. The worker makes it
and frees it. The server may use it from when it takes it until it has answered.
"""

cimport numpy as cnp
from libc.stdint cimport int64_t, uint64_t, uintptr_t
from sections cimport section_head, stamp_of
from store cimport (
    PEEK,
    PUBLISH,
    arena_allocate,
    arena_allocate_zeros,
    arena_free,
    arena_t,
    lock_release,
    lock_take,
    order_for,
    rw_lock,
)
from views cimport bytes_of, padded, start_of

cnp.import_array()

SHARED_COUNTS = ("bytes_sent", "bytes_received", "messages", "hot_keys")
"""The fields of ``Traffic`` in which a worker counts its share of the node's traffic."""
cdef str WHAT = "a request to combine"


cdef struct queue_t:
    rw_lock lock
    uint64_t first, last


cdef struct parcel_t:
    uint64_t next
    int64_t answered, rank, request_bytes, reply_bytes
    int64_t shares[4]


def create_queue(arena):
    """Make an empty queue, and return its offset."""
    cdef arena_t* memory = <arena_t*><uintptr_t>arena.address
    cdef uint64_t offset = arena_allocate_zeros(memory, order_for(sizeof(queue_t)))
    if not offset:
        raise arena.full(WHAT)
    return offset


cdef inline int order_of(int64_t request_bytes, int64_t reply_bytes) noexcept nogil:
    return order_for(sizeof(parcel_t) + request_bytes + reply_bytes)


cdef tuple contents(parcel_t* parcel):
    cdef cnp.npy_intp asked = parcel.request_bytes, answered = parcel.reply_bytes
    cdef char* start = <char*>(parcel + 1)
    return (
        cnp.PyArray_SimpleNewFromData(1, &asked, cnp.NPY_UINT8, start),
        cnp.PyArray_SimpleNewFromData(1, &answered, cnp.NPY_UINT8, start + asked),
    )


cdef class Sender:
    """A worker's end of the queue at ``offset``, whose server is at ``rank``.

    Callers hold the lock of ``mailbox``, whose polls collect the replies.
    """

    cdef object arena, mailbox, wakeup, traffic
    cdef char* base
    cdef queue_t* queue
    cdef uint64_t reserved
    cdef list posted

    def __init__(self, arena, uint64_t offset, mailbox, int rank, traffic):
        self.arena, self.mailbox, self.traffic, self.posted = arena, mailbox, traffic, []
        self.base, self.wakeup = <char*><uintptr_t>arena.address, mailbox.wakeups[rank]
        self.queue = <queue_t*>(self.base + offset)
        mailbox.ticks.append(self.collect)

    def reserve(self, int64_t request_bytes, int64_t reply_bytes):
        """Begin a parcel, and return the bytes of its request and of its reply."""
        cdef uint64_t offset
        with nogil:
            offset = arena_allocate(<arena_t*>self.base, order_of(request_bytes, reply_bytes))
        if not offset:
            self.mailbox.fail(self.arena.full(WHAT))
        cdef parcel_t* parcel = <parcel_t*>(self.base + offset)
        parcel.next, parcel.answered, parcel.rank = 0, 0, self.mailbox.rank
        parcel.request_bytes, parcel.reply_bytes = request_bytes, reply_bytes
        self.reserved = offset
        self.traffic.bytes_sent -= request_bytes  # these stay on the node
        return contents(parcel)

    def post(self, finish):
        """Hand over the reserved parcel. ``finish`` is called once its reply is there."""
        cdef queue_t* queue = self.queue
        self.posted.append((self.reserved, finish))
        with nogil:
            lock_take(&queue.lock, True)
            if queue.last:
                (<parcel_t*>(self.base + queue.last)).next = self.reserved
            else:
                PUBLISH(&queue.first, self.reserved)
            queue.last = self.reserved
            lock_release(&queue.lock, True)
        self.wakeup.wake()

    def collect(self):
        cdef parcel_t* parcel
        cdef uint64_t offset
        cdef int index
        while self.posted:
            offset, finish = self.posted[0]
            parcel = <parcel_t*>(self.base + offset)
            if not PEEK(&parcel.answered):
                return
            del self.posted[0]
            received = self.traffic.bytes_received
            finish()
            self.traffic.bytes_received = received
            for index, name in enumerate(SHARED_COUNTS):
                setattr(self.traffic, name, getattr(self.traffic, name) + parcel.shares[index])
            with nogil:
                arena_free(
                    <arena_t*>self.base, offset, order_of(parcel.request_bytes, parcel.reply_bytes)
                )
            if self.mailbox.waiting_threads:  # one of them may be the owner, and asleep
                self.mailbox.wakeup.wake()


cdef class Section:
    """A part of a parcel. Its ``keys``, ``rows`` and ``reply`` are bytes of the parcel."""

    cdef readonly int rank, table, op, ticket
    cdef readonly object stamp, keys, rows, reply


cdef class Parcel:
    """A parcel as its server sees it. It is from the worker at ``rank``."""

    cdef parcel_t* parcel
    cdef readonly int rank
    cdef readonly list sections

    def answer(self, shares):
        """Give the parcel back with its reply, and its share of each of ``SHARED_COUNTS``."""
        self.parcel.shares, self.sections = shares, []
        PUBLISH(&self.parcel.answered, 1)


cdef class Receiver:
    """The server's end of the queue at ``offset``."""

    cdef char* base
    cdef queue_t* queue
    cdef object stamp_type

    def __init__(self, arena, uint64_t offset, stamp_type):
        self.base, self.stamp_type = <char*><uintptr_t>arena.address, stamp_type
        self.queue = <queue_t*>(self.base + offset)

    def take(self):
        """Return the parcels that have come, in order."""
        cdef queue_t* queue = self.queue
        cdef uint64_t offset
        cdef list parcels = []
        if not PEEK(&queue.first):
            return parcels
        with nogil:
            lock_take(&queue.lock, True)
            offset, queue.last = queue.first, 0
            PUBLISH(&queue.first, 0)
            lock_release(&queue.lock, True)
        while offset:
            parcels.append(self.open(<parcel_t*>(self.base + offset)))
            offset = (<parcel_t*>(self.base + offset)).next
        return parcels

    cdef Parcel open(self, parcel_t* parcel):
        cdef Parcel opened = Parcel()
        cdef Section section
        cdef section_head* head
        cdef int64_t at = 0, slot = 0
        request, reply = contents(parcel)
        opened.parcel, opened.rank, opened.sections = parcel, parcel.rank, []
        while at < parcel.request_bytes:
            head, section = <section_head*>(start_of(request) + at), Section()
            section.rank, section.table, section.op = parcel.rank, head.table, head.op
            section.ticket, section.stamp = head.ticket, stamp_of(head, self.stamp_type)
            at += sizeof(section_head)
            section.keys = bytes_of(request, at, head.key_bytes)
            at += padded(head.key_bytes)
            section.rows = bytes_of(request, at, head.row_bytes)
            at += padded(head.row_bytes)
            section.reply = bytes_of(reply, slot, head.reply_bytes)
            slot += padded(head.reply_bytes)
            opened.sections.append(section)
        return opened
