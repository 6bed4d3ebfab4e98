"""What the ranks of a node share about a shard: learning rate, push counts, journals of writes."""

from mpips._kernels.store.aggregate import gather

cimport numpy as cnp
from buffers cimport data_of, new_vector
from libc.stdint cimport int64_t, uint64_t, uintptr_t
from libc.string cimport memcpy
from store cimport PEEK, PUBLISH, arena_t, lock_release, lock_take, rw_lock
from views cimport start_of, view_of

cnp.import_array()


cdef extern from "ledger.h" nogil:
    enum:
        ENTRY_HEADER
    ctypedef struct entry_t:
        uint64_t next
        int64_t size, clock, writer, kind, count
    ctypedef struct journal_t:
        uint64_t first
        int64_t length, oldest
    ctypedef struct ledger_t:
        rw_lock lock
        journal_t journals[2]
        int64_t held

    entry_t* ENTRY(arena_t*, uint64_t offset)
    entry_t* journal_append(arena_t*, journal_t*, int64_t clock, int64_t size)
    void journal_drop(arena_t*, journal_t*, int64_t end)
    uint64_t ledger_create(arena_t*, int64_t workers, double lr)
    double ledger_lr(const ledger_t*)
    void ledger_set_lr(ledger_t*, double lr)
    int64_t ledger_note_pull(ledger_t*, int64_t worker)
    int64_t ledger_note_push(ledger_t*, int64_t worker, int64_t pushes, int64_t version)


def create(arena, str name, int64_t workers, double lr):
    """Make a ledger and return its offset."""
    cdef uint64_t offset = ledger_create(<arena_t*><uintptr_t>arena.address, workers, lr)
    if not offset:
        raise arena.full(name)
    return offset


cdef object payload(entry_t* entry):
    cdef cnp.npy_intp size = entry.size
    return cnp.PyArray_SimpleNewFromData(1, &size, cnp.NPY_UINT8, <char*>entry + ENTRY_HEADER)


def split(cnp.ndarray entry not None, int64_t count, cnp.dtype dtype not None):
    """Return the ``count`` keys that the bytes of an entry begin with, and the numbers after."""
    cdef int64_t numbers = (len(entry) - 8 * count) // dtype.itemsize
    if numbers < 0:
        raise IndexError("the entry has too few keys")
    keys = view_of(entry, 0, cnp.NPY_UINT64, count, 0)
    return keys, view_of(entry, 8 * count, dtype.type_num, numbers, 0)


cdef class Journal:
    """Blocks of bytes, each stamped with a clock, in order of arrival.

    Hold the ledger's lock for everything but ``len`` and ``oldest``.
    """

    cdef object arena
    cdef str name
    cdef arena_t* memory
    cdef journal_t* journal

    def __len__(self):
        return PEEK(&self.journal.length)

    @property
    def oldest(self):
        """The lowest clock of any entry; 2**63 - 1 if there is none."""
        return PEEK(&self.journal.oldest)

    def append(self, int64_t clock, int64_t writer, int64_t kind, int64_t count, int64_t size):
        """Add an entry and return its ``size`` bytes, for the caller to fill."""
        cdef entry_t* entry
        with nogil:
            entry = journal_append(self.memory, self.journal, clock, size)
        if not entry:
            raise self.arena.full(self.name)
        entry.writer, entry.kind, entry.count = writer, kind, count
        return payload(entry)

    def add(self, int64_t clock, int64_t writer, int64_t kind, keys, cnp.ndarray rows not None,
            sources=None, sums=None):
        """Add an entry of ``keys``, and after them what ``gather`` makes of the other arrays."""
        cdef cnp.npy_intp shape[2]
        shape[0], shape[1] = len(rows if sources is None else sources), (<object>rows).shape[1]
        cdef int64_t count = len(keys), size = shape[0] * shape[1] * cnp.PyArray_ITEMSIZE(rows)
        cdef char* start = start_of(self.append(clock, writer, kind, count, 8 * count + size))
        memcpy(start, data_of(keys, count, 8), 8 * count)
        room = cnp.PyArray_SimpleNewFromData(2, shape, cnp.PyArray_TYPE(rows), start + 8 * count)
        gather(rows, sources, sums, room)

    def rewrite(self, cnp.ndarray entry not None, int64_t writer):
        """Give the bytes of an ``entry`` to another writer, who may then fill them again."""
        (<entry_t*>(<char*>cnp.PyArray_DATA(entry) - ENTRY_HEADER)).writer = writer

    def entries(self, int64_t begin, int64_t end):
        """Return ``(clock, writer, kind, count, bytes)`` for clocks in ``[begin, end)``."""
        cdef uint64_t offset = self.journal.first
        cdef entry_t* entry
        found = []
        while offset:
            entry = ENTRY(self.memory, offset)
            offset = entry.next
            if begin <= entry.clock < end:
                found.append((entry.clock, entry.writer, entry.kind, entry.count, payload(entry)))
        return found

    def joined(self, dtype):
        """Return a copy of all entries' keys, and one of all their numbers."""
        cdef uint64_t offset = self.journal.first
        cdef entry_t* entry
        cdef int64_t count = 0, size = 0
        while offset:
            entry = ENTRY(self.memory, offset)
            offset, count, size = entry.next, count + entry.count, size + entry.size
        cdef cnp.ndarray whole = new_vector(size, cnp.NPY_UINT8)
        cdef char* keys = start_of(whole)
        cdef char* numbers = keys + 8 * count
        with nogil:
            offset = self.journal.first
            while offset:
                entry = ENTRY(self.memory, offset)
                offset, size = entry.next, 8 * entry.count
                memcpy(keys, <char*>entry + ENTRY_HEADER, size)
                memcpy(numbers, <char*>entry + ENTRY_HEADER + size, entry.size - size)
                keys, numbers = keys + size, numbers + entry.size - size
        return split(whole, count, dtype)

    def drop(self, int64_t end):
        """Free the entries whose clocks are below ``end``."""
        if self.journal.oldest < end:
            with nogil:
                journal_drop(self.memory, self.journal, end)


cdef class Ledger:
    """The ledger at ``offset``.

    ``staged`` holds the writes that wait for their step, and ``undo`` the rows as they were before
    recent steps.
    """

    cdef ledger_t* ledger
    cdef readonly Journal staged, undo

    def __init__(self, arena, uint64_t offset, str name):
        cdef uintptr_t address = arena.address
        cdef Journal journal
        self.ledger = <ledger_t*>(address + offset)
        self.staged, self.undo = Journal(), Journal()
        for index, journal in enumerate((self.staged, self.undo)):
            journal.arena, journal.name, journal.memory = arena, name, <arena_t*>address
            journal.journal = &self.ledger.journals[<int>index]

    @property
    def lr(self):
        return ledger_lr(self.ledger)

    @lr.setter
    def lr(self, double lr):
        ledger_set_lr(self.ledger, lr)

    def acquire(self, bint writing):
        with nogil:
            lock_take(&self.ledger.lock, writing)

    def release(self, bint writing):
        lock_release(&self.ledger.lock, writing)

    @property
    def held(self):
        """How many pushes wait to be summed. Hold the lock to change it."""
        return PEEK(&self.ledger.held)

    @held.setter
    def held(self, int64_t pushes):
        PUBLISH(&self.ledger.held, pushes)

    def note_pull(self, int64_t worker):
        """Return the shard's version: how many pushes a pull now holds."""
        return ledger_note_pull(self.ledger, worker)

    def note_push(self, int64_t worker, int64_t pushes=1, int64_t version=-1):
        """Count ``pushes``; return how many came after the pull that saw ``version``.

        Without one, return how many other workers made since this one last pulled.
        """
        return ledger_note_push(self.ledger, worker, pushes, version)
