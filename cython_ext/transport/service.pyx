"""Carries out pulls and writes on the shards of this node, for its workers and for requests."""

cimport cython
cimport numpy as cnp
from buffers cimport new_vector
from libc.stdint cimport int64_t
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
    stamp_of,
)
from views cimport bytes_of, padded, start_of, view_of

cnp.import_array()


@cython.freelist(32)
cdef class Leg:
    """One shard's part of an exchange: what its push needs to know of its pull.

    Key ``i`` goes with row ``sources[i]`` of the exchange's arrays, or row ``i`` if that is None.
    """

    cdef public object keys, sources
    cdef readonly int ticket
    cdef int64_t version
    cdef object trail

    def __cinit__(self, keys, sources, int ticket):
        self.keys, self.sources, self.ticket = keys, sources, ticket

    cpdef tuple narrowed(self, where):
        """Return the places of the keys whose rows ``where`` marks, and those keys' sources.

        The places are None if that is all of them.
        """
        if where is None:
            return None, self.sources
        places = (where if self.sources is None else where.take(self.sources)).nonzero()[0]
        if len(places) == len(self.keys):
            return None, self.sources
        places = places.astype("uint32")
        return places, places if self.sources is None else self.sources.take(places)


cdef class Target:
    """A ``StoredTable``. If it has no journal, rule or filter to follow, no Python runs."""

    cdef object stored, ledger, shard, stage_push
    cdef bint plain, reads_plain
    cdef int typenum
    cdef int64_t dim, push_dim

    def __init__(self, stored):
        spec = stored.spec
        self.stored, self.ledger, self.shard = stored, stored.ledger, stored.shard
        self.plain = stored.plain and not spec.scales_by_staleness
        self.reads_plain, self.stage_push = stored.reads_plain, stored.stage_push
        self.typenum, self.dim, self.push_dim = spec.dtype.num, spec.dim, spec.push_dim

    cpdef int64_t apply(self, int op, keys, rows, sources, extra, stamp) except -1:
        """Take the arguments of ``RemoteShard.submit``; return the staleness of a push."""
        cdef int64_t staleness = 0
        if op == PULL and self.reads_plain:
            self.ledger.note_pull(stamp[0])
            self.shard.pull(keys, rows, sources, extra)
        elif op == PULL:
            self.stored.pull(keys, rows, sources, extra, stamp)
        elif op == PUT:
            self.stored.put(keys, rows, sources, stamp)
        elif op == DELETE:
            self.stored.delete(keys, stamp)
        elif op == SIGHTINGS:
            self.stored.count_sightings(keys)
        elif self.plain:
            if op == PUSH:
                staleness = self.ledger.note_push(stamp[0], stamp[5])
            self.shard.step(keys, rows, sources, extra, self.ledger.lr)
        elif op == PUSH:
            staleness = self.stored.push(keys, rows, sources, extra, stamp)
        else:
            self.stored.step(keys, rows, sources, extra, stamp, self.ledger.lr)
        return staleness

    cpdef pull_leg(self, Leg leg, rows, fill, stamp):
        """Carry out the pull of an exchange."""
        if self.plain:
            leg.version = self.ledger.note_pull(stamp[0])
            leg.trail = self.shard.pull_for_step(leg.keys, rows, leg.sources, fill)
        elif self.reads_plain:
            leg.version = self.ledger.note_pull(stamp[0])
            self.shard.pull(leg.keys, rows, leg.sources, fill)
        else:
            leg.version = self.stored.pull(leg.keys, rows, leg.sources, fill, stamp)

    cpdef int64_t push_leg(self, Leg leg, places, rows, sources, stamp) except -1:
        """Push the keys at ``places``, or all if that is None, and return the staleness."""
        keys = leg.keys if places is None else leg.keys.take(places)
        if not self.plain and self.stage_push is None:
            return self.stored.push(keys, rows, sources, None, stamp, leg.version)
        cdef int64_t staleness = self.ledger.note_push(stamp[0], stamp[5], leg.version)
        if not self.plain:
            self.stage_push(keys, rows, sources, None, stamp)
        elif places is None and leg.trail is not None:
            self.shard.step_on_trail(leg.trail, rows, self.ledger.lr)
        else:
            self.shard.step(keys, rows, sources, None, self.ledger.lr)
        return staleness


cdef class LocalShard:
    """The direct path, on which a worker calls a shard of its own node, with no message.

    A write that fails may be half done, and a read may apply other workers' staged writes. So an
    error in either goes to ``fail`` and ends the job, as it would on a server of another node.
    """

    cdef public Target target
    cdef object traffic, fail

    def __init__(self, Target target, traffic, fail):
        self.target, self.traffic, self.fail = target, traffic, fail

    def submit(self, call, int op, keys, rows, sources, extra, stamp):
        """Do at once what ``Link.submit`` asks of another node."""
        cdef int64_t staleness = 0
        cdef Leg leg
        try:
            if op == EXCHANGE_PULL:
                leg, keys = keys, keys.keys
                self.target.pull_leg(leg, rows, extra, stamp)
            elif op == EXCHANGE_PUSH:
                leg = keys
                places, sources = leg.narrowed(extra)
                if not len(keys := leg.keys if places is None else places):
                    return
                staleness = self.target.push_leg(leg, places, rows, sources, stamp)
            else:
                staleness = self.target.apply(op, keys, rows, sources, extra, stamp)
        except Exception as error:
            self.fail(error)
        if is_pull(op):
            self.traffic.keys_pulled += len(keys)
        elif op != DELETE:
            self.traffic.keys_pushed += len(keys)
        if is_push(op):
            self.traffic.staleness[staleness] += 1


cdef class Service:
    """The handler of requests. ``targets`` has what each ``(table, server)`` of this node is.

    That is a ``Target``, or a function for what needs more: see ``serve_bytes``.
    ``link_ends`` likewise has what serves its exchanges.
    """

    cdef object mailbox, stamp_type
    cdef readonly dict targets, link_ends

    def __init__(self, mailbox, stamp_type):
        self.mailbox, self.stamp_type, self.targets, self.link_ends = mailbox, stamp_type, {}, {}

    def __call__(self, message):
        cdef cnp.ndarray reply, request = message.parts[0]
        cdef int64_t at = 0, room = 0, used = 0, end = len(request)
        cdef section_head* head
        while at < end:
            head = <section_head*>(start_of(request) + at)
            if head.reply_bytes:
                room = padded(room) + head.reply_bytes
            at += sizeof(section_head) + padded(head.key_bytes) + padded(head.row_bytes)
        reply, at = new_vector(room, cnp.NPY_UINT8), 0
        while at < end:
            head = <section_head*>(start_of(request) + at)
            at += sizeof(section_head)
            if head.op == EXCHANGE_PULL or head.op == EXCHANGE_PUSH:
                target = self.link_ends[head.table, head.server]
            else:
                target = self.targets[head.table, head.server]
            if type(target) is Target:
                result = self.serve_rows(target, head, request, at, reply, padded(used))
            else:
                result = self.serve_bytes(target, message, head, at, reply, padded(used))
            if is_pull(head.op):
                used = padded(used) + result
            elif head.op != EARLY_PUSH:
                (<int64_t*>(start_of(reply) + padded(used)))[0] = result
                used = padded(used) + 8
            at += padded(head.key_bytes) + padded(head.row_bytes)
        self.mailbox.reply_rows(message.source, reply if used == room else reply[:used], room)

    cdef int64_t serve_rows(
        self,
        Target target,
        section_head* head,
        cnp.ndarray request,
        int64_t at,
        cnp.ndarray reply,
        int64_t slot,
    ) except -1:
        """Return the length of a pull's reply, or the staleness of a push."""
        keys = view_of(request, at, cnp.NPY_UINT64, head.count, 0)
        at += head.key_bytes
        stamp = stamp_of(head, self.stamp_type)
        if head.op == PULL:
            fill = view_of(request, at, target.typenum, target.dim, 0) if head.row_bytes else None
            rows = view_of(reply, slot, target.typenum, head.count, target.dim)
            target.apply(PULL, keys, rows, None, fill, stamp)
            return head.reply_bytes
        rows = None
        if head.row_bytes:
            width = target.dim if head.op == PUT else target.push_dim
            rows = view_of(request, at, target.typenum, head.count, width)
        return target.apply(head.op, keys, rows, None, None, stamp)

    cdef int64_t serve_bytes(
        self, function, message, section_head* head, int64_t at, cnp.ndarray reply, int64_t slot
    ) except -1:
        """Like ``serve_rows``, by ``function(source, op, keys, rows, stamp, reply)`` on bytes.

        For an exchange the ticket follows.
        """
        cdef cnp.ndarray request = message.parts[0]
        keys = bytes_of(request, at, head.key_bytes)
        rows = bytes_of(request, at + padded(head.key_bytes), head.row_bytes)
        room = bytes_of(reply, slot, head.reply_bytes)
        stamp = stamp_of(head, self.stamp_type)
        if head.op == EXCHANGE_PULL or head.op == EXCHANGE_PUSH:
            return function(message.source, head.op, keys, rows, stamp, room, head.ticket)
        return function(message.source, head.op, keys, rows, stamp, room)
