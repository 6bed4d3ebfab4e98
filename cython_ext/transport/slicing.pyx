"""Cuts a batch of keys at the bounds of the servers' ranges."""

import numpy as np

cimport numpy as cnp
from buffers cimport data_of, new_vector
from libc.stdint cimport uint32_t, uint64_t
from mixer cimport mix_key

cnp.import_array()

cdef enum:
    FEW_PARTS = 3  # up to here, a pass over the keys for each part costs less than counting


def mix(keys):
    """Return the mixed keys of a flat batch."""
    keys = np.ascontiguousarray(keys)
    cdef Py_ssize_t i, n = len(keys)
    cdef const uint64_t* plain = <uint64_t*>data_of(keys, n, 8)
    cdef cnp.ndarray result = new_vector(n, cnp.NPY_UINT64)
    cdef uint64_t* mixed = <uint64_t*>cnp.PyArray_DATA(result)
    with nogil:
        for i in range(n):
            mixed[i] = mix_key(plain[i])
    return result


def first_outside(keys, uint64_t lowest, uint64_t highest):
    """Return the index of the first key outside ``lowest`` to ``highest``, or -1."""
    cdef Py_ssize_t i = 0, n = len(keys)
    cdef const uint64_t* key = <uint64_t*>data_of(keys, n, 8)
    with nogil:
        while i < n and key[i] - lowest <= highest - lowest:
            i += 1
    return i if i < n else -1


cdef class Router:
    """Knows each key's server. ``ranges`` has one for each server, and they tile the keys.

    With ``via``, the keys of server ``s`` count as those of ``via[s]``.
    """

    cdef object starts, span_parts
    cdef const uint64_t* start
    cdef const uint32_t* part_of_span
    cdef list servers
    cdef Py_ssize_t spans, parts
    cdef bint mixed

    def __init__(self, ranges, bint mixed, via=None):
        via = range(len(ranges)) if via is None else via
        owned = sorted([(r.begin, via[server]) for server, r in enumerate(ranges) if not r.empty])
        owned = [each for i, each in enumerate(owned) if not i or each[1] != owned[i - 1][1]]
        self.servers = list(dict.fromkeys([server for _, server in owned]))
        parts = {server: part for part, server in enumerate(self.servers)}
        self.starts = np.array([begin for begin, _ in owned], np.uint64)
        self.span_parts = np.array([parts[server] for _, server in owned], np.uint32)
        self.spans, self.parts, self.mixed = len(owned), len(parts), mixed
        self.start = <uint64_t*>data_of(self.starts, self.spans, 8)
        self.part_of_span = <uint32_t*>data_of(self.span_parts, self.spans, 4)

    cdef void find_parts(self, const uint64_t* keys, Py_ssize_t n, uint32_t* found) noexcept nogil:
        cdef const uint64_t* start = self.start
        cdef const uint32_t* part_of_span = self.part_of_span
        cdef Py_ssize_t i, low, half, span, spans = self.spans
        cdef uint64_t position
        cdef bint mixed = self.mixed
        for i in range(n):
            position = mix_key(keys[i]) if mixed else keys[i]
            low, span = 0, spans
            while span > 1:
                half = span >> 1
                # No branch: which way a mixed key goes cannot be predicted.
                low += half & -<Py_ssize_t>(start[low + half] <= position)
                span -= half
            found[i] = part_of_span[low]

    cdef Py_ssize_t pick(
        self, Py_ssize_t part, const uint64_t* keys, const uint32_t* sources, Py_ssize_t n,
        uint64_t* key_out, uint32_t* source_out
    ) noexcept nogil:
        """Copy out one part's keys and sources, and return their count. It writes one more."""
        cdef uint64_t key, low = self.start[part] if part else 0
        cdef uint64_t span = (self.start[part + 1] if part + 1 < self.parts else 0) - low
        cdef Py_ssize_t i, count = 0
        cdef bint mixed = self.mixed
        for i in range(n):
            key = key_out[count] = keys[i]
            source_out[count] = sources[i] if sources else i
            count += (mix_key(key) if mixed else key) - low < span
        return count

    def owners(self, keys):
        """Return each key's server."""
        cdef Py_ssize_t n = len(keys)
        cdef const uint64_t* key = <uint64_t*>data_of(keys, n, 8)
        cdef cnp.ndarray parts = new_vector(n, cnp.NPY_UINT32)
        cdef uint32_t* found = <uint32_t*>cnp.PyArray_DATA(parts)
        with nogil:
            self.find_parts(key, n, found)
        return np.take(self.servers, parts)

    def cut(self, keys, sources=None):
        """Return ``(server, keys, sources)`` for each server that owns any key, keeping order.

        A key's source is its row in the caller's batch; None stands for 0, 1, 2, ...
        """
        cdef Py_ssize_t i, at, n = len(keys), parts = self.parts
        if n == 0:
            return []
        if parts == 1:
            return [(self.servers[0], keys, sources)]
        cdef const uint64_t* key = <uint64_t*>data_of(keys, n, 8)
        cdef const uint32_t* source = <uint32_t*>data_of(sources, n, 4)
        cdef cnp.ndarray cut_keys = new_vector(n + 1, cnp.NPY_UINT64)
        cdef cnp.ndarray numbers = new_vector(3 * n + parts + 1, cnp.NPY_UINT32)
        cdef uint64_t* key_out = <uint64_t*>cnp.PyArray_DATA(cut_keys)
        cdef uint32_t* source_out = <uint32_t*>cnp.PyArray_DATA(numbers)
        cdef uint32_t* found = source_out + n
        cdef uint32_t* places = found + n
        cdef uint32_t* begins = places + n
        cdef uint32_t* ends = begins + 1
        with nogil:
            for i in range(parts + 1):
                begins[i] = 0
            if parts <= FEW_PARTS and parts == self.spans:
                for i in range(parts):
                    at = begins[i]
                    ends[i] = at + self.pick(i, key, source, n, key_out + at, source_out + at)
            else:
                self.find_parts(key, n, found)
                # Each count waits for the one before, so only one loop counts.
                for i in range(n):
                    places[i] = ends[found[i]]
                    ends[found[i]] = places[i] + 1
                for i in range(1, parts):
                    ends[i] += ends[i - 1]
                for i in range(n):
                    at = places[i] + begins[found[i]]
                    key_out[at] = key[i]
                    source_out[at] = source[i] if source else i
        pieces = []
        for i in range(parts):
            if ends[i] > begins[i]:
                span = slice(begins[i], ends[i])
                pieces.append((self.servers[i], cut_keys[span], numbers[span]))
        return pieces
