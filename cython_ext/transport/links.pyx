"""Both ends of the exchanges between one rank and a shard on another node.

The shard's end keeps a pull's keys under its ticket, so the push names none. Rows travel as
``changes`` packs them, which leaves out defaults and zeros.

If the table combines, both ends also keep the rows of the last pull: the replica. A key that is
pulled twice running is hot. A bit then stands for it, and its row travels only if it has changed.
"""

from functools import partial

import numpy as np

from mpips._kernels.store.aggregate import scatter
from mpips._kernels.transport import changes
from mpips._kernels.transport.service import Leg

cimport numpy as cnp
from buffers cimport new_matrix, new_vector
from libc.stdint cimport int64_t
from sections cimport EXCHANGE_PULL, EXCHANGE_PUSH
from views cimport bytes_of, padded, start_of, view_of

cnp.import_array()

cdef enum:
    SPARE_BYTES = 16  # by which filters may make rows longer


cdef class Replica:
    """The keys of a pull, and its rows once they are there."""

    cdef object keys, rows


cdef class End:
    """What both ends do alike. ``codec`` is None, or applies the table's filters."""

    cdef object codec, dtype, zeros, pushed_zeros
    cdef int64_t dim, push_dim, itemsize
    cdef int typenum
    cdef bint replicates
    cdef Replica replica

    def __init__(self, spec, codec):
        self.codec, self.replicates, self.dim = codec, spec.combine, spec.dim
        self.push_dim, self.dtype = spec.push_dim, spec.dtype
        self.typenum, self.itemsize = spec.dtype.num, spec.dtype.itemsize
        self.zeros = np.zeros(spec.dim, spec.dtype)
        self.pushed_zeros = np.zeros(spec.push_dim, spec.dtype)

    cdef int64_t room(self, int64_t count, int64_t width) except -1:
        return 8 + padded((count + 7) // 8) + count * width * self.itemsize + SPARE_BYTES

    cdef int64_t pack(self, rows, sources, known, blank, cnp.ndarray packed, bint exact) except -1:
        cdef int64_t end = changes.pack(rows, sources, known, blank, packed)
        cdef int64_t head = end - (<int64_t*>start_of(packed))[0]
        if self.codec is None or end == head:
            return end
        changed = packed[head:end].view(self.dtype).reshape(-1, len(blank))
        filtered = self.codec.pack_rows(changed, exact)
        packed[head:head + len(filtered)] = filtered
        (<int64_t*>start_of(packed))[0] = len(filtered)
        return head + len(filtered)

    cdef int64_t unpack(self, cnp.ndarray packed, known, blank, rows, sources) except -1:
        cdef int64_t size = (<int64_t*>start_of(packed))[0]
        if self.codec is None or not size:
            return changes.unpack(packed, known, blank, rows, sources)
        cdef int64_t count = len(rows if sources is None else sources)
        cdef int64_t head = changes.head_bytes(count)
        changed = self.codec.unpack_rows(
            packed[head:head + size], changes.changed_count(packed, count), len(blank)
        )
        packed = np.concatenate([packed[:head], changed.reshape(-1).view(np.uint8)])
        (<int64_t*>start_of(packed))[0] = changed.nbytes
        changes.unpack(packed, known, blank, rows, sources)
        return head + size

    cdef Replica replicate(self, keys):
        if self.replicates:
            self.replica = Replica()
            self.replica.keys = keys
        return self.replica


cdef class Link(End):
    """The ``Route`` whose exchanges go by the shard ``remote``, and all else by ``plain``."""

    cdef object remote, plain, traffic

    def __init__(self, spec, codec, remote, plain):
        super().__init__(spec, codec)
        self.remote, self.plain, self.traffic = remote, plain.submit, remote.traffic

    def submit(self, call, int op, keys, rows, sources, extra, stamp):
        if op == EXCHANGE_PULL:
            self.pull(call, keys, rows, extra, stamp)
        elif op == EXCHANGE_PUSH:
            self.push(call, keys, rows, extra, stamp)
        else:
            self.plain(call, op, keys, rows, sources, extra, stamp)

    cdef pull(self, call, leg, rows, fill, stamp):
        cdef Replica earlier = self.replica
        cdef int64_t count = len(leg.keys), hot = 0
        if earlier is None:
            keys = leg.keys if self.codec is None else self.codec.pack_keys(leg.keys)
        else:
            leg.keys, leg.sources, hot, keys = changes.pack_keys(
                earlier.keys, leg.keys, leg.sources
            )
            if self.codec is not None:
                new = self.codec.pack_keys(leg.keys[hot:]).view(np.uint8)
                keys = np.concatenate([keys[:marks_bytes(earlier)], new])
        read = partial(self.read, leg, rows, fill, earlier, keys, self.replicate(leg.keys))
        room = self.room(count, self.dim)
        self.remote.submit_bytes(
            call, EXCHANGE_PULL, count, keys, fill, stamp, None, room, read, leg.ticket
        )
        self.traffic.keys_pulled += count
        self.traffic.hot_keys += hot
        self.traffic.raw_bytes_sent += 8 * count - cnp.PyArray_NBYTES(keys)

    def read(self, leg, rows, fill, Replica earlier, keys, Replica replica, reply):
        """Take the reply to a pull. That of the ``earlier`` one has come before it."""
        cdef int64_t used, count = len(leg.keys)
        blank = self.zeros if fill is None else fill
        if replica is None:
            used = self.unpack(reply, None, blank, rows, leg.sources)
        else:
            known = None if earlier is None else changes.kept(keys, earlier.rows)
            replica.rows = new_matrix(count, self.dim, self.typenum)
            used = self.unpack(reply, known, blank, replica.rows, None)
            scatter(replica.rows, leg.sources, rows)
        self.traffic.raw_bytes_received += count * self.dim * self.itemsize - used
        return used

    cdef push(self, call, leg, rows, where, stamp):
        places, sources = leg.narrowed(where)
        cdef int64_t used, count = len(leg.keys if places is None else places)
        if not count:
            return
        chosen = None
        if places is not None:
            chosen = bits_of(where if leg.sources is None else where.take(leg.sources))
        packed = new_vector(self.room(count, self.push_dim), cnp.NPY_UINT8)
        used = self.pack(rows, sources, None, self.pushed_zeros, packed, False)
        packed = bytes_of(packed, 0, used)
        self.remote.submit_bytes(
            call, EXCHANGE_PUSH, count, chosen, packed, stamp, None, 0, None, leg.ticket
        )
        self.traffic.keys_pushed += count
        self.traffic.raw_bytes_sent += count * self.push_dim * self.itemsize - used


cdef class ShardEnd(End):
    """Serves one rank's ``Link``."""

    cdef dict legs

    def __init__(self, spec, codec):
        super().__init__(spec, codec)
        self.legs = {}

    cdef int64_t pull(self, target, int ticket, packed, fill, stamp, reply) except -1:
        cdef Replica earlier = self.replica
        cdef int64_t head = marks_bytes(earlier)
        known = None
        if self.codec is None:
            keys = view_of(packed, head, cnp.NPY_UINT64, (len(packed) - head) // 8, 0)
        else:
            keys = self.codec.unpack_keys(packed[head:])
        if earlier is not None:
            keys = changes.kept(packed, earlier.keys, keys)
            known = changes.kept(packed, earlier.rows)
        fill = fill.view(self.dtype) if len(fill) else None
        rows = new_matrix(len(keys), self.dim, self.typenum)
        self.legs[ticket] = leg = Leg(keys, None, ticket)
        target.pull_leg(leg, rows, fill, stamp)
        if self.replicate(keys) is not None:
            self.replica.rows = rows
        if fill is None:
            return self.pack(rows, None, known, self.zeros, reply, False)
        # A default must come back as it was given, and only 0 and NaN survive rounding.
        exact = self.codec is not None and known is not None and (abs(fill) > 0).any()
        return self.pack(rows, None, known, fill, reply, exact)

    cdef int64_t push(self, target, int ticket, chosen, packed, stamp) except -1:
        leg = self.legs[ticket]
        places = flags_of(chosen, len(leg.keys)).nonzero()[0] if len(chosen) else None
        rows = new_matrix(len(leg.keys if places is None else places), self.push_dim, self.typenum)
        self.unpack(packed, None, self.pushed_zeros, rows, None)
        return target.push_leg(leg, places, rows, None, stamp)


cdef class ShardEnds:
    """Serves all exchanges with the shard ``target``, as ``Service`` asks.

    ``codec_for(rank)`` gives the codec of a link, if the table has filters.
    """

    cdef public object target
    cdef object spec, codec_for
    cdef dict ends

    def __init__(self, target, spec, codec_for):
        self.target, self.spec, self.codec_for, self.ends = target, spec, codec_for, {}

    def in_use(self):
        return bool(self.ends)

    def __call__(self, source, int op, keys, rows, stamp, reply, int ticket):
        cdef ShardEnd end = self.ends.get(source)
        if end is None:
            codec = None if self.codec_for is None else self.codec_for(source)
            self.ends[source] = end = ShardEnd(self.spec, codec)
        if op == EXCHANGE_PULL:
            return end.pull(self.target, ticket, keys, rows, stamp, reply)
        return end.push(self.target, ticket, keys, rows, stamp)


cdef int64_t marks_bytes(Replica earlier) except -1:
    return 0 if earlier is None else padded((len(earlier.keys) + 7) // 8)


cdef bits_of(flags):
    bits = np.zeros(padded((len(flags) + 7) // 8), np.uint8)
    bits[:(len(flags) + 7) // 8] = np.packbits(flags)
    return bits


cdef flags_of(bits, int64_t count):
    return np.unpackbits(bits, count=count).view(bool)
