"""A worker's requests to other nodes: gathered, packed as one message a node, and answered."""

from collections import Counter, deque

cimport cython
cimport numpy as cnp
from buffers cimport new_vector
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.pythread cimport PyThread_get_thread_ident
from cpython.time cimport monotonic
from libc.stdint cimport int64_t, uint32_t
from libc.string cimport memcpy
from sections cimport (
    DELETE,
    EARLY_PUSH,
    EXCHANGE_PULL,
    EXCHANGE_PUSH,
    PULL,
    PUSH,
    PUT,
    SIGHTINGS,
    is_pull,
    is_push,
    section_head,
)
from views cimport bytes_of, padded, start_of

cnp.import_array()


cdef extern from "aggregate.h" nogil:
    void gather_rows(char*, const char*, int64_t, const char*, const uint32_t*, int64_t, int64_t)
    void scatter_rows(char*, const char*, const uint32_t*, int64_t, int64_t)


cdef enum:
    # A large call goes in pieces, so that packing, transfer and the server's work overlap. A piece
    # stays in the processor's cache from its arrival to its step.
    PIECE_BYTES = 384 << 10
    MOST_PIECES = 64  # of one shard's part of a call
    # A table's asynchronous calls wait for the oldest once this much is on its way.
    MOST_FLYING_BYTES = 1 << 26
    MOST_FLYING_CALLS = 128

OPERATIONS = {
    "PULL": PULL,
    "PUSH": PUSH,
    "PUT": PUT,
    "DELETE": DELETE,
    "EXCHANGE_PULL": EXCHANGE_PULL,
    "EXCHANGE_PUSH": EXCHANGE_PUSH,
    "SIGHTINGS": SIGHTINGS,
}


cdef class Traffic:
    """What a worker has exchanged with one server.

    Bytes and messages count only what goes through MPI, and ``raw`` is before filters. A message
    counts for the server that it is sent to, whichever shards of that node it is about.
    """

    cdef public int64_t keys_pulled, keys_pushed, hot_keys, messages
    cdef public int64_t bytes_sent, bytes_received, raw_bytes_sent, raw_bytes_received
    cdef readonly object staleness

    def __init__(self):
        self.staleness = Counter()


@cython.freelist(32)
cdef class Call:
    """A pull or a write on its way. With ``stats`` it is a user's handle, and times its waits."""

    cdef Outbox outbox
    cdef Py_ssize_t unfinished
    cdef int64_t size
    cdef public object result, stats

    def __cinit__(self, Outbox outbox):
        self.outbox = outbox

    def finished(self):
        return not self.unfinished

    def done(self):
        """Return whether ``wait`` would return at once."""
        if self.unfinished:
            self.outbox.send()
            self.outbox.mailbox.poll()
        return not self.unfinished

    def wait(self):
        """Wait for the operation and return its result."""
        cdef double start
        if self.unfinished:
            start = monotonic()
            self.outbox.send()
            self.outbox.mailbox.wait_for_rows(self.finished)
            if self.stats is not None:
                self.stats.call_seconds += monotonic() - start
        return self.result


@cython.freelist(32)
cdef class Section:
    """One shard's part of a call. Until it is packed it refers to the caller's arrays."""

    cdef section_head head
    cdef cnp.ndarray keys, rows, sources, sums, out
    cdef bytes packed
    cdef object read
    cdef Call call
    cdef Traffic traffic

    cdef int64_t size(self) noexcept:
        return sizeof(section_head) + padded(self.head.key_bytes) + padded(self.head.row_bytes)

    cdef void pack(self, char* place):
        if self.packed is not None:
            memcpy(place, <char*>self.packed, self.size())
            return
        memcpy(place, &self.head, sizeof(section_head))
        place += sizeof(section_head)
        if self.head.key_bytes:
            memcpy(place, start_of(self.keys), self.head.key_bytes)
        place += padded(self.head.key_bytes)
        if not self.head.row_bytes:
            return
        cdef const char* rows = start_of(self.rows)
        cdef const char* sums = NULL if self.sums is None else start_of(self.sums)
        cdef const uint32_t* sources = NULL
        cdef int64_t given = len(self.rows), count = self.head.count, size = self.head.row_bytes
        if self.sources is not None and self.head.op != PULL:
            sources = <uint32_t*>start_of(self.sources)
        with nogil:
            if sources:
                gather_rows(place, rows, given, sums, sources, count, size // count)
            else:
                memcpy(place, rows, size)

    cdef copy_arrays(self):
        """Let go of the caller's arrays, which it may change once its call has returned."""
        cdef bytes packed = PyBytes_FromStringAndSize(NULL, self.size())
        self.pack(packed)
        self.packed, self.keys, self.rows, self.sums = packed, None, None, None

    cdef int64_t take_reply(self, cnp.ndarray reply, int64_t at) except -1:
        """Read this section's slot, and return its length."""
        cdef int64_t size = self.head.reply_bytes, count = self.head.count
        cdef char* slot = start_of(reply) + at
        cdef char* out
        cdef const uint32_t* sources = NULL
        if self.read is not None:
            size = self.read(bytes_of(reply, at, size))
        elif is_push(self.head.op):
            self.traffic.staleness[(<int64_t*>slot)[0]] += 1
        elif self.head.op == PULL and slot != start_of(self.out):
            out = start_of(self.out)
            if self.sources is not None:
                sources = <uint32_t*>start_of(self.sources)
            with nogil:
                if sources:
                    scatter_rows(out, slot, sources, count, size // count)
                else:
                    memcpy(out, slot, size)
        self.traffic.bytes_received += size
        self.traffic.raw_bytes_received += size
        self.call.unfinished -= 1
        return size


@cython.freelist(8)
cdef class Piece:
    """Sections that travel in one buffer, and are answered in one."""

    cdef list sections
    cdef int64_t request_bytes, reply_bytes
    cdef cnp.ndarray reply

    def __cinit__(self):
        self.sections = []

    cdef add(self, Section section):
        self.sections.append(section)
        self.request_bytes += section.size()
        if section.head.reply_bytes:
            self.reply_bytes = padded(self.reply_bytes) + section.head.reply_bytes

    def packed(self):
        return self.pack(new_vector(self.request_bytes, cnp.NPY_UINT8))

    cdef pack(self, cnp.ndarray request):
        cdef char* place = start_of(request)
        cdef Section section
        for section in self.sections:
            section.pack(place)
            place += section.size()
        return request

    cdef expect_reply(self, mailbox, int rank):
        cdef Section first = self.sections[0]
        if not self.reply_bytes:
            return
        if len(self.sections) == 1 and first.out is not None and first.sources is None:
            self.reply = bytes_of(first.out, 0, self.reply_bytes)
        else:
            self.reply = new_vector(self.reply_bytes, cnp.NPY_UINT8)
        mailbox.expect_rows(rank, self.reply, self.take_reply)

    def take_reply(self):
        cdef int64_t at = 0
        cdef Section section
        for section in self.sections:
            if section.head.reply_bytes:
                at += padded(section.take_reply(self.reply, at))


cdef class Gateway:
    """The server that carries out all of this worker's requests to one node, in their order.

    Or it is a server of this node that combines them, and ``sender`` puts them in its queue.
    """

    cdef readonly int rank
    cdef readonly Traffic traffic
    cdef list sections
    cdef object sender

    def __init__(self, int rank, Traffic traffic, sender=None):
        self.rank, self.traffic, self.sender, self.sections = rank, traffic, sender, []


@cython.final
cdef class Outbox:
    """Callers hold the mailbox's lock from their first ``RemoteShard.submit`` to ``dispatch``.

    As a context manager it has the calling thread's requests gather.
    """

    cdef readonly object mailbox
    cdef int topic, most_in_series
    cdef list loaded, fresh, gathering_threads

    def __init__(self, mailbox, int topic, int most_in_series):
        self.mailbox, self.topic, self.most_in_series = mailbox, topic, most_in_series
        self.loaded, self.fresh, self.gathering_threads = [], [], []

    def __enter__(self):
        self.gathering_threads.append(PyThread_get_thread_ident())

    def __exit__(self, *error):
        self.gathering_threads.remove(PyThread_get_thread_ident())
        if not self.gathers():
            self.send()

    cdef bint gathers(self) except -1:
        threads = self.gathering_threads
        return bool(threads) and PyThread_get_thread_ident() in threads

    cdef add(self, Gateway gateway, Section section):
        if not gateway.sections:
            self.loaded.append(gateway)
        gateway.sections.append(section)
        self.fresh.append(section)

    cpdef dispatch(self):
        """Send what was submitted, unless the calling thread's requests gather."""
        cdef Section section
        if not self.gathers():
            self.send()
            return
        for section in self.fresh:
            section.copy_arrays()
        del self.fresh[:]

    cpdef send(self):
        """Send all that has gathered."""
        if not self.loaded:
            return
        with self.mailbox.lock:
            loaded, self.loaded, self.fresh = self.loaded, [], []
            for gateway in loaded:
                self.send_to(gateway)

    cdef send_to(self, Gateway gateway):
        cdef Section section
        cdef Piece piece = Piece()
        cdef list pieces = [piece]
        sections, gateway.sections = gateway.sections, []
        if gateway.sender is not None:
            for section in sections:
                piece.add(section)
            request, piece.reply = gateway.sender.reserve(piece.request_bytes, piece.reply_bytes)
            piece.pack(request)
            gateway.sender.post(piece.take_reply)
            return
        for section in sections:
            size = piece.request_bytes + piece.reply_bytes
            if size and size + section.size() + section.head.reply_bytes > PIECE_BYTES:
                piece = Piece()
                pieces.append(piece)
            piece.add(section)
        if len(pieces) == 1:
            gateway.traffic.messages += 1
            self.mailbox.send(gateway.rank, self.topic, (), (piece.packed(),))
            piece.expect_reply(self.mailbox, gateway.rank)
            return
        for piece in pieces:
            piece.expect_reply(self.mailbox, gateway.rank)
        for first in range(0, len(pieces), self.most_in_series):
            series = pieces[first:first + self.most_in_series]
            sizes = [(<Piece>each).request_bytes for each in series]
            gateway.traffic.messages += 1
            self.mailbox.send_series(gateway.rank, self.topic, sizes, map(Piece.packed, series))


@cython.final
cdef class RemoteShard:
    """The share of table or array number ``table`` that ``server``, on another node, holds.

    Its writes go in pieces only if they are ``divisible``.
    """

    cdef Outbox outbox
    cdef Gateway gateway
    cdef int table, server
    cdef readonly Traffic traffic
    cdef bint divisible

    def __init__(
        self, Outbox outbox, Gateway gateway, int table, int server, Traffic traffic, bint divisible
    ):
        self.outbox, self.gateway, self.table, self.server = outbox, gateway, table, server
        self.traffic, self.divisible = traffic, divisible

    def submit(self, Call call, int op, keys, cnp.ndarray rows, sources, extra, stamp):
        """Add a pull into ``rows``, or a write of them. All arrays are C-ordered.

        Key ``i`` goes with row ``sources[i]``, or with row ``i`` if that is None. ``extra`` is
        the row that a pull gives for a missing key, or the rows that follow those of a push.
        """
        cdef int64_t piece, begin, end, pieces = 1, count = len(keys), row_bytes = 0
        if rows is not None:
            row_bytes = cnp.PyArray_DIM(rows, 1) * cnp.PyArray_ITEMSIZE(rows)
        if op == PULL:
            self.traffic.keys_pulled += count
        elif rows is not None:
            self.traffic.keys_pushed += count
        if op == PULL or self.divisible:
            pieces = max(1, min(count * (8 + row_bytes) // PIECE_BYTES, count, MOST_PIECES))
        if pieces == 1:
            self.add_rows(call, op, keys, rows, sources, extra, row_bytes, stamp)
            return
        for piece in range(pieces):
            begin, end = count * piece // pieces, count * (piece + 1) // pieces
            self.add_rows(
                call,
                EARLY_PUSH if op == PUSH and end < count else op,
                keys[begin:end],
                rows[begin:end] if sources is None and rows is not None else rows,
                None if sources is None else sources[begin:end],
                extra,
                row_bytes,
                stamp,
            )

    cdef add_rows(self, Call call, int op, keys, rows, sources, extra, int64_t row_bytes, stamp):
        cdef int64_t count = len(keys)
        cdef Section section = self.section(call, op, count, stamp)
        section.keys, section.sources, section.head.key_bytes = keys, sources, 8 * count
        if op == PULL:
            section.out, section.head.reply_bytes = rows, count * row_bytes
            section.rows, section.head.row_bytes = extra, 0 if extra is None else row_bytes
        else:
            section.rows, section.sums, section.head.row_bytes = rows, extra, count * row_bytes
        self.add(section)

    def submit_bytes(self, Call call, int op, int64_t count, keys, rows, stamp, out=None,
                     int64_t room=0, read=None, int ticket=0):
        """Add a section whose ``keys`` and ``rows`` are ready to travel, or are None.

        A pull's reply fills ``out``. Or it takes up to ``room`` bytes, and ``read`` is given them
        and returns how many it took.
        """
        cdef Section section = self.section(call, op, count, stamp)
        section.keys, section.head.key_bytes = keys, 0 if keys is None else keys.nbytes
        section.rows, section.head.row_bytes = rows, 0 if rows is None else rows.nbytes
        section.head.ticket = ticket
        if is_pull(op):
            section.out, section.read = out, read
            section.head.reply_bytes = room if out is None else out.nbytes
        self.add(section)

    cdef Section section(self, Call call, int op, int64_t count, stamp):
        cdef Section section = Section.__new__(Section)
        cdef section_head* head = &section.head
        section.call, section.traffic = call, self.traffic
        head.table, head.server, head.op, head.count = self.table, self.server, op, count
        head.worker, head.thread, head.clock, head.floor, head.running, head.pushes = <tuple>stamp
        head.reply_bytes = 0 if op == EARLY_PUSH else 8
        return section

    cdef add(self, Section section):
        section.call.unfinished += section.head.reply_bytes > 0
        self.traffic.bytes_sent += section.size()
        self.traffic.raw_bytes_sent += section.size()
        self.outbox.add(self.gateway, section)


cdef class Flights:
    """One table's calls to other nodes. ``routes`` has None for each server of this node."""

    cdef Outbox outbox
    cdef list routes
    cdef object flying, lock, unlock
    cdef int64_t flying_bytes

    def __init__(self, Outbox outbox, list routes):
        self.outbox, self.routes, self.flying = outbox, routes, deque()
        self.lock, self.unlock = outbox.mailbox.lock.acquire, outbox.mailbox.lock.release

    def start(self, list parts, int op, rows, extra, stamp, cnp.ndarray moved):
        """Return the call of those ``parts``, as a ``Router`` cuts them, that are elsewhere."""
        cdef Call call = Call.__new__(Call, self.outbox)
        self.lock()
        try:
            for server, keys, sources in parts:
                if (route := self.routes[server]) is not None:
                    route.submit(call, op, keys, rows, sources, extra, stamp)
            self.outbox.dispatch()
        finally:
            self.unlock()
        call.size = cnp.PyArray_NBYTES(moved)
        self.track(call)
        return call

    cdef track(self, Call call):
        flying = self.flying
        while len(flying) and not (<Call>flying[0]).unfinished:
            self.flying_bytes -= (<Call>flying.popleft()).size
        crowded = self.flying_bytes > MOST_FLYING_BYTES or len(flying) > MOST_FLYING_CALLS
        self.flying_bytes += call.size
        flying.append(call)
        if crowded:
            self.wait_for(flying[0])

    cdef wait_for(self, Call call):
        if call.unfinished:
            self.outbox.send()
            self.outbox.mailbox.wait_for_rows(call.finished)

    def flush(self):
        """Wait for every call that has been started."""
        for call in list(self.flying):
            self.wait_for(call)
