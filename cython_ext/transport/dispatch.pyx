"""Cuts a worker's pulls and writes of one table at the servers' ranges, and starts each part."""

from mpips._kernels.store.aggregate import all_finite, number_keys, sum_by_key
from mpips._kernels.transport.outbox import Call, Flights
from mpips._kernels.transport.service import Leg
from mpips._kernels.transport.slicing import first_outside

cimport cython
cimport numpy as cnp
from buffers cimport new_matrix
from cpython.time cimport monotonic
from libc.stdint cimport int64_t
from sections cimport DELETE, EXCHANGE_PULL, EXCHANGE_PUSH, PULL, PUSH, PUT
from views cimport view_of

cnp.import_array()

MAX_BATCH_KEYS = 1 << 31


cdef class Tickets:
    """Numbers for one rank's exchanges with one table.

    A number is used again once its exchange is dropped. So servers need no word of that, and keep
    no more pulls than this rank has held at once.
    """

    cdef list free
    cdef int issued

    def __init__(self):
        self.free = []


@cython.no_gc
cdef class Legs:
    """The distinct ``keys`` of an exchange, in ``parts`` as ``router`` cuts them, with legs."""

    cdef readonly object keys, router
    cdef readonly list parts
    cdef list free
    cdef object ticket

    def __init__(self, keys, router, Tickets tickets, int64_t turn):
        if not tickets.free:
            tickets.issued += 1
            tickets.free.append(tickets.issued)
        self.ticket, self.free = tickets.free.pop(), tickets.free
        self.keys, self.router = keys, router
        self.parts = [
            (server, Leg(own_keys, sources, self.ticket), sources)
            for server, own_keys, sources in rotated(router.cut(keys), turn)
        ]

    def __dealloc__(self):
        if self.free is not None:
            self.free.append(self.ticket)


cdef class Dispatcher:
    """``routes`` has a shard for each server, and ``remote`` says which are on other nodes.

    Its methods take flat, checked keys and two-dimensional rows, and return what is unfinished.
    """

    cdef public object router, sample
    cdef readonly object gate
    cdef readonly list routes
    cdef list is_far
    cdef object owner, clocks, mailbox, outbox, flights, stats, bounds, fixed_stamp
    cdef Tickets tickets
    cdef bint reaches_far, reaches_near, reads_wait, pushes_bounded
    cdef int typenum
    cdef int64_t dim, push_dim, worker

    def __init__(self, owner, spec, gate, outbox, list routes, list remote):
        self.owner, self.gate, self.outbox, self.routes = owner, gate, outbox, routes
        self.is_far, self.reaches_far = remote, any(remote)
        self.clocks, self.mailbox, self.stats = owner.clocks, outbox.mailbox, owner.clocks.stats
        self.reaches_near, self.worker = not all(remote), owner.clocks.worker
        self.fixed_stamp, self.reads_wait = gate.fixed_stamp, gate.slack is not None
        self.typenum, self.dim, self.push_dim = spec.dtype.num, spec.dim, spec.push_dim
        self.flights = Flights(outbox, [it if far else None for it, far in zip(routes, remote)])
        self.pushes_bounded, self.tickets = spec.stores_pushes_as_half, Tickets()
        if spec.key_range is not None:
            self.bounds = spec.key_range.begin, spec.key_range.end - 1

    def fetch(self, keys, out, fill, stamp):
        """Read at a ``stamp`` that the gate has already granted."""
        return (self.start(PULL, keys, out, None, fill, stamp),)

    def push(self, keys, values, sources, sums):
        return (self.start(PUSH, keys, values, sources, sums, self.write_stamp(values)),)

    def put(self, keys, values):
        return (self.start(PUT, keys, values, None, None, self.write_stamp(values)),)

    def delete(self, keys):
        return (self.start(DELETE, keys, None, None, None, self.write_stamp(keys)),)

    cpdef plan(self, keys):
        """Return the legs of an exchange of distinct ``keys``, which must not change."""
        self.sample.note(keys)
        return Legs(keys, self.router, self.tickets, self.worker)

    def pull_legs(self, Legs legs, out, fill, stamp):
        return (self.submit(EXCHANGE_PULL, legs.parts, out, fill, stamp, out),)

    cpdef push_legs(self, Legs legs, values, where):
        """Push a row for each key of a finished pull, or for those that ``where`` marks."""
        self.sample.note(legs.keys)
        stamp = self.write_stamp(values)
        return (self.submit(EXCHANGE_PUSH, legs.parts, values, where, stamp, values),)

    def flush(self):
        """Wait for every call that has been started."""
        if self.reaches_far:
            self.flights.flush()

    def try_pull(self, keys, out, bint may_wait):
        """Start a user's pull and return its handle, or None if it needs more than this does.

        That is so if an argument must be converted or refused, or a read be put off.
        """
        cdef double began = monotonic()
        if (self.reads_wait and not may_wait) or (keys := self.usable_keys(keys)) is None:
            return None
        if out is None:
            out = new_matrix(len(keys), self.dim, self.typenum)
        elif not self.are_rows(out, 2, len(keys), self.dim) or not cnp.PyArray_ISWRITEABLE(out):
            return None
        stamp = self.gate.read() if self.fixed_stamp is None else self.fixed_stamp
        call = self.start(PULL, keys, out, None, None, stamp)
        call.result, call.stats = out, self.stats
        self.stats.call_seconds += monotonic() - began
        return call

    def try_push(self, keys, values):
        """Like ``try_pull``, for a push."""
        cdef double began = monotonic()
        if self.pushes_bounded or (keys := self.usable_keys(keys)) is None:
            return None
        if self.push_dim == 1 and self.are_rows(values, 1, len(keys), 1):
            values = view_of(values, 0, self.typenum, len(keys), 1)
        if not self.are_rows(values, 2, len(keys), self.push_dim) or not all_finite(values):
            return None
        try:
            keys, sources, sums = sum_by_key(keys, values)
        except OverflowError:
            return None
        if sums is not None and not all_finite(sums):
            return None
        call = self.start(PUSH, keys, values, sources, sums, self.write_stamp(values))
        call.stats = self.stats
        self.stats.call_seconds += monotonic() - began
        return call

    def try_exchange(self, keys, fill):
        """Like ``try_pull``, for an exchange. Returns a handle, legs, and as ``number_keys``."""
        cdef double began = monotonic()
        if self.reads_wait or (keys := self.usable_keys(keys)) is None:
            return None
        keys, numbers = number_keys(keys)
        cdef Legs legs = self.plan(keys)
        out = new_matrix(len(keys), self.dim, self.typenum)
        stamp = self.gate.read() if self.fixed_stamp is None else self.fixed_stamp
        call = self.submit(EXCHANGE_PULL, legs.parts, out, fill, stamp, out)
        call.result, call.stats = out, self.stats
        self.stats.call_seconds += monotonic() - began
        return call, legs, numbers

    def try_push_legs(self, Legs legs not None, values):
        """Like ``try_push``, for all distinct keys of an exchange."""
        cdef double began = monotonic()
        if self.pushes_bounded or legs.router is not self.router or not self.is_running():
            return None
        if not self.are_rows(values, 2, len(legs.keys), self.push_dim) or not all_finite(values):
            return None
        (call,) = self.push_legs(legs, values, None)
        call.stats = self.stats
        self.stats.call_seconds += monotonic() - began
        return call

    cdef bint is_running(self) except -1:
        return not self.owner.ended and self.mailbox.failure is None

    cdef usable_keys(self, keys):
        if not (self.is_running() and is_plain(keys, 1) and 0 < len(keys) < MAX_BATCH_KEYS):
            return None
        if cnp.PyArray_TYPE(keys) == cnp.NPY_INT64:
            keys = view_of(keys, 0, cnp.NPY_UINT64, len(keys), 0)
        if cnp.PyArray_TYPE(keys) != cnp.NPY_UINT64:
            return None
        return keys if self.bounds is None or first_outside(keys, *self.bounds) < 0 else None

    cdef bint are_rows(self, rows, int axes, int64_t count, int64_t width) except -1:
        return (
            is_plain(rows, axes)
            and cnp.PyArray_TYPE(rows) == self.typenum
            and len(rows) == count
            and cnp.PyArray_SIZE(rows) == count * width
        )

    cdef write_stamp(self, written):
        if self.fixed_stamp is None:
            return self.gate.write(written.nbytes)
        self.clocks.writes += 1
        return self.fixed_stamp

    cdef start(self, int op, keys, rows, sources, extra, stamp):
        self.sample.note(keys)
        cdef list parts = rotated(self.router.cut(keys, sources), self.worker)
        return self.submit(op, parts, rows, extra, stamp, keys if rows is None else rows)

    cdef submit(self, int op, list parts, rows, extra, stamp, moved):
        # Requests go out first, to travel while local shards are worked on.
        if self.reaches_far:
            call = self.flights.start(parts, op, rows, extra, stamp, moved)
        else:
            call = Call(self.outbox)
        if self.reaches_near:
            for server, keys, sources in parts:
                if not self.is_far[server]:
                    self.routes[server].submit(call, op, keys, rows, sources, extra, stamp)
        return call


cdef list rotated(list parts, int64_t turn):
    """Have each worker start at another server, so that they do not queue at one."""
    if len(parts) < 2:
        return parts
    turn %= len(parts)
    return parts[turn:] + parts[:turn]


cdef bint is_plain(array, int axes) noexcept:
    """Return whether the kernels can read ``array`` as it is."""
    return (
        cnp.PyArray_CheckExact(array)
        and cnp.PyArray_NDIM(array) == axes
        and cnp.PyArray_ISCARRAY_RO(array)
    )
