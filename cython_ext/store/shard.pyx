"""A hash shard in an arena. Any process of the node may call it, at any time."""

cimport numpy as cnp
from buffers cimport data_of, new_matrix, new_vector
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t, uintptr_t
from libc.string cimport memcpy, memset
from store cimport PEEK, arena_t, layout_t

import numpy as np

from mpips.errors import InputError

cnp.import_array()


cdef extern from "shard.h" nogil:
    enum:
        SEGMENTS, SKETCH_LINE, STEP_SHIFT, LOCKED_KEYS, SORTED_AT_ONCE
        NO_STAMPS, STAMPS_FOR_SAVES, STAMPS_FOR_AGES
        OP_PULL, OP_STEP, OP_PUT, OP_WRITE, OP_LOAD, OP_DELETE, OP_ADMIT, OP_CONTAINS
        SHARD_OK, SHARD_FULL, SHARD_OVERFLOW
    ctypedef struct gone_t:
        uint64_t block, count
    ctypedef struct stamps_t:
        uint64_t step, earlier_steps, lifetime, quota, saved, evicted, expired, turnover
        int tracking
        gone_t* gone
    ctypedef struct sketch_part:
        uint32_t count
    ctypedef struct line_record:
        pass
    ctypedef struct shard_t:
        uint64_t resizes, sketch_lines
        sketch_part* sketch
        stamps_t stamps
    ctypedef struct scan_t:
        uint64_t horizon
        int whole
        uint64_t* keys
        char* rows
        int64_t room
    ctypedef struct shard_view:
        arena_t* arena
        shard_t* shard
        layout_t layout
    ctypedef struct trail_t:
        uint64_t resizes
        uint64_t* mixed
        char** slots
        uint32_t* sources
        uint32_t* ends
    ctypedef struct batch_t:
        int op
        int64_t n, value_rows, bytes
        const uint64_t* keys
        const uint32_t* sources
        char* values
        char* sums
        double lr
        const char* fill
        uint8_t* flags
        uint32_t admit_after
        uint64_t horizon, failed_key
        uint64_t* stamps
        trail_t* trail

    void view_open(shard_view*, arena_t*, uint64_t, const layout_t*)
    uint64_t shard_create(arena_t*, const layout_t*, uint64_t salt, uint64_t sketch_bytes, int)
    void shard_expect(const shard_view*, uint64_t keys)
    int shard_visit(const shard_view*, batch_t*)
    uint64_t shard_count(const shard_view*)
    uint64_t shard_count_since(const shard_view*, uint64_t horizon)
    int64_t shard_sample(const shard_view*, uint64_t horizon, uint64_t seed, uint64_t*, int64_t n)
    int64_t shard_scan(const shard_view*, uint64_t* cursor, uint64_t end, const scan_t*)
    int64_t record_bytes(const shard_view*)
    uint64_t sketch_export(const shard_view*, line_record*, uint64_t most)
    bint sketch_merge(const shard_view*, const line_record*, uint64_t count)
    void sketch_clear(const shard_view*)
    uint64_t raise_to(uint64_t*, uint64_t)
    uint64_t horizon_at(const stamps_t*, uint64_t step)
    bint sweep_is_due(const stamps_t*, uint64_t horizon)
    bint sweep(const shard_view*, uint64_t horizon)
    bint shard_trim(const shard_view*)
    void shard_mark_saved(const shard_view*)


SCAN_END = <uint64_t>SEGMENTS << 32
LINE_RECORD = np.dtype([("tag", "u4"), ("counters", "u2", SKETCH_LINE)])


def create(
    arena, layout, str name, uint64_t salt, uint64_t sketch_bytes, aged=False, tracked=False
):
    """Make an empty shard and return its offset.

    Its sketch may grow to ``sketch_bytes``: 0, or a power of two from 2^15 to 2^30.
    Rows have stamps only if they are ``aged``, or if their changes are ``tracked`` for saves.
    """
    cdef int use = STAMPS_FOR_AGES if aged else STAMPS_FOR_SAVES if tracked else NO_STAMPS
    cdef arena_t* memory = <arena_t*><uintptr_t>arena.address
    cdef const layout_t* rows = <layout_t*><uintptr_t>layout.address
    cdef uint64_t offset
    with nogil:
        offset = shard_create(memory, rows, salt, sketch_bytes, use)
    if not offset:
        raise arena.full(name)
    return offset


cdef class Trail:
    """Where a pull found its ``count`` keys in ``shard``, and the ``rows`` that they went to."""

    cdef trail_t trail
    cdef shard_t* shard
    cdef int64_t count, rows
    cdef cnp.ndarray memory

    cdef void allocate(self, shard_t* shard, int64_t count, int64_t rows):
        cdef int64_t ends = SEGMENTS * (count // SORTED_AT_ONCE + 1)
        self.shard, self.count, self.rows = shard, count, rows
        self.memory = new_vector(5 * count + ends, cnp.NPY_UINT32)
        self.trail.resizes = PEEK(&shard.resizes)
        self.trail.mixed = <uint64_t*>cnp.PyArray_DATA(self.memory)
        self.trail.slots = <char**>(self.trail.mixed + count)
        self.trail.sources = <uint32_t*>(self.trail.slots + count)
        self.trail.ends = self.trail.sources + count


cdef class Shard:
    """The shard at ``offset``; ``name`` is for messages.

    In each method key ``i`` goes with row ``sources[i]``, or with row ``i`` if that is None.
    A read takes rows stamped before ``horizon`` as missing, and a write those that have expired.
    """

    cdef shard_view view
    cdef stamps_t* stamps
    cdef object arena
    cdef str name
    cdef int typenum
    cdef int64_t itemsize

    def __init__(self, arena, uint64_t offset, layout, str name):
        self.arena, self.name = arena, name
        self.typenum, self.itemsize = layout.dtype.num, layout.dtype.itemsize
        view_open(
            &self.view,
            <arena_t*><uintptr_t>arena.address,
            offset,
            <layout_t*><uintptr_t>layout.address,
        )
        self.stamps = &self.view.shard.stamps

    def __len__(self):
        return shard_count(&self.view)

    cdef int describe(self, batch_t* batch, int op, keys, sources, values, bint whole) except -1:
        memset(batch, 0, sizeof(batch_t))
        batch.op = op
        batch.n = 0 if keys is None else len(keys)
        batch.keys = <uint64_t*>data_of(keys, batch.n, 8)
        batch.sources = <uint32_t*>data_of(sources, batch.n, 4)
        batch.bytes = self.view.layout.row_bytes if whole else self.view.layout.value_bytes
        if op == OP_LOAD:
            batch.bytes = record_bytes(&self.view)
        if op != OP_DELETE:
            batch.horizon = horizon_at(self.stamps, PEEK(&self.stamps.step))
        batch.value_rows = batch.n if values is None else len(values)
        batch.values = self.rows_in(values, batch.value_rows, batch.bytes)
        return 0

    cdef char* rows_in(self, array, int64_t rows, int64_t row_bytes) except? NULL:
        return <char*>data_of(array, rows * row_bytes // self.itemsize, self.itemsize)

    cdef int visit(self, batch_t* batch, int64_t rows) except -1:
        cdef int status = SHARD_OK
        cdef int64_t i
        cdef uint32_t highest = 0
        cdef bint inside
        with nogil:
            if batch.sources:
                for i in range(batch.n):
                    highest = max(highest, batch.sources[i])
            inside = batch.n == 0 or (highest < rows if batch.sources else batch.n <= rows)
            if inside:
                status = shard_visit(&self.view, batch)
        if not inside:
            raise IndexError(f"{self.name}: a key refers past the {rows} rows given")
        if status == SHARD_FULL:
            raise self.arena.full(self.name)
        if status == SHARD_OVERFLOW and self.view.layout.half:
            raise InputError(
                f"{self.name}: the row of key {batch.failed_key} would pass 65504, the most that "
                "float16 holds; lower the learning rate if training diverges, or store float32"
            )
        if status == SHARD_OVERFLOW:
            raise OverflowError(
                f"{self.name}: the sum for key {batch.failed_key} overflows; use a wider dtype"
            )
        if status != SHARD_OK:
            raise MemoryError()
        return 0

    def pull(
        self,
        keys,
        out not None,
        sources=None,
        fill=None,
        stored=None,
        uint64_t horizon=0,
        stamps=None,
    ):
        """Copy values to ``out``, and to ``stored`` whether each was. Missing rows are ``fill``."""
        cdef batch_t batch
        self.describe(&batch, OP_PULL, keys, sources, out, False)
        batch.fill = self.rows_in(fill, 1, batch.bytes)
        batch.flags = <uint8_t*>data_of(stored, batch.value_rows, 1)
        batch.stamps = <uint64_t*>data_of(stamps, batch.value_rows, 8)
        batch.horizon = horizon
        self.visit(&batch, batch.value_rows)

    def pull_for_step(self, keys, out not None, sources, fill):
        """As ``pull``. Returns a trail for ``step_on_trail``, or None if that would not pay."""
        cdef batch_t batch
        cdef Trail trail = None
        self.describe(&batch, OP_PULL, keys, sources, out, False)
        batch.fill = self.rows_in(fill, 1, batch.bytes)
        if batch.n > LOCKED_KEYS and not self.stamps.quota:
            trail = Trail()
            trail.allocate(self.view.shard, batch.n, batch.value_rows)
            batch.trail = &trail.trail
        self.visit(&batch, batch.value_rows)
        return trail

    def step_on_trail(self, Trail trail not None, values not None, double lr):
        """Step the distinct keys of a pull, with ``values`` in the order of its ``out``."""
        cdef batch_t batch
        if trail.shard != self.view.shard or len(values) != trail.rows or self.stamps.quota:
            raise ValueError(f"{self.name}: the trail is of another pull")
        self.describe(&batch, OP_STEP, None, None, values, False)
        batch.n, batch.trail, batch.lr = trail.count, &trail.trail, lr
        self.visit(&batch, trail.count)

    def contains(self, keys, uint64_t horizon=0):
        """Return which keys are stored."""
        cdef batch_t batch
        cdef cnp.ndarray stored = new_vector(len(keys), cnp.NPY_BOOL)
        self.describe(&batch, OP_CONTAINS, keys, None, None, False)
        batch.flags, batch.horizon = <uint8_t*>cnp.PyArray_DATA(stored), horizon
        self.visit(&batch, batch.n)
        return stored

    def count(self, uint64_t horizon):
        """Return how many rows are stamped ``horizon`` or later. Unless it is 0, visits all."""
        cdef uint64_t count
        with nogil:
            count = shard_count_since(&self.view, horizon)
        return count

    def sample(self, int64_t count, uint64_t seed, uint64_t horizon=0):
        """Draw stored keys with replacement: ``count``, or fewer if the shard is being emptied."""
        cdef cnp.ndarray keys = new_vector(count, cnp.NPY_UINT64)
        cdef uint64_t* keys_out = <uint64_t*>cnp.PyArray_DATA(keys)
        with nogil:
            count = shard_sample(&self.view, horizon, seed, keys_out, count)
        return keys[:count]

    def read_whole(self, keys, double lr):
        """Return values and state side by side; a missing row is as a push would create it."""
        cdef batch_t batch
        rows = new_matrix(len(keys), self.view.layout.row_bytes // self.itemsize, self.typenum)
        self.describe(&batch, OP_PULL, keys, None, rows, True)
        batch.lr = lr
        self.visit(&batch, batch.n)
        return rows

    cdef int write(self, int op, keys, values, sources, sums, double lr) except -1:
        cdef batch_t batch
        cdef int64_t summed = 0 if sums is None else len(sums)
        self.describe(&batch, op, keys, sources, values, op == OP_WRITE)
        batch.sums = self.rows_in(sums, summed, batch.bytes)
        batch.lr = lr
        return self.visit(&batch, batch.value_rows + summed)

    def step(self, keys, values not None, sources, sums, double lr):
        """Take one optimizer step a key. The rows of ``sums`` follow those of ``values``."""
        self.write(OP_STEP, keys, values, sources, sums, lr)

    def put(self, keys, values not None, sources, double lr):
        """Overwrite values, in order, and reset their state."""
        self.write(OP_PUT, keys, values, sources, None, lr)

    def write_whole(self, keys, rows not None):
        """Overwrite values and state."""
        self.write(OP_WRITE, keys, rows, None, None, 1)

    def expect(self, uint64_t rows):
        """Grow ahead to hold this many rows in all, which makes storing them faster."""
        with nogil:
            shard_expect(&self.view, rows)

    def load(self, keys, records not None):
        """Store what a whole scan gave, as it was and whatever the quota."""
        self.write(OP_LOAD, keys, records, None, None, 1)

    def delete(self, keys):
        self.write(OP_DELETE, keys, None, None, None, 1)

    def admit(self, keys, uint32_t after):
        """Count a push of each key; return which are stored or were pushed ``after`` times."""
        cdef batch_t batch
        if not self.view.shard.sketch_lines:
            raise ValueError(f"{self.name} has no sketch")
        cdef cnp.ndarray admitted = new_vector(len(keys), cnp.NPY_BOOL)
        self.describe(&batch, OP_ADMIT, keys, None, None, False)
        batch.flags = <uint8_t*>cnp.PyArray_DATA(admitted)
        batch.admit_after = after
        self.visit(&batch, batch.n)
        return admitted

    def sketch(self):
        """Return the lines of admission counters that are in use, each a ``LINE_RECORD``."""
        cdef uint64_t count = sum([self.view.shard.sketch[s].count for s in range(SEGMENTS)])
        cdef cnp.ndarray records = np.empty(count, LINE_RECORD)
        cdef line_record* out = <line_record*>cnp.PyArray_DATA(records)
        with nogil:
            count = sketch_export(&self.view, out, count)
        return records[:count]

    def merge_sketch(self, given not None):
        """Raise the counters so that no key counts lower than in any shard's ``sketch()``."""
        cdef cnp.ndarray records = np.require(given, LINE_RECORD, "C")
        cdef const line_record* lines = <line_record*>cnp.PyArray_DATA(records)
        cdef uint64_t count = records.size if self.view.shard.sketch_lines else 0
        cdef bint fits
        with nogil:
            fits = sketch_merge(&self.view, lines, count)
        if not fits:
            raise self.arena.full(self.name)

    def clear_sketch(self):
        with nogil:
            sketch_clear(&self.view)

    def scan(self, uint64_t cursor, uint64_t end, int64_t most, bint whole, uint64_t horizon=0):
        """Return the next cursor and up to ``most`` keys with their values, or ``whole`` records.

        Cursors run from 0 to ``SCAN_END``; equal spans of them hold about equally many rows.
        """
        cdef int64_t n, size = record_bytes(&self.view) if whole else self.view.layout.value_bytes
        if end > SCAN_END:
            raise ValueError(f"a scan ends at {SCAN_END}, not {end}")
        # There must be room for all keys that share one hash.
        most = max(16, min(most, 2 * len(self)))
        cdef cnp.ndarray keys = new_vector(most, cnp.NPY_UINT64)
        cdef cnp.ndarray rows = new_matrix(most, size // self.itemsize, self.typenum)
        cdef scan_t scan = scan_t(
            horizon, whole, <uint64_t*>cnp.PyArray_DATA(keys), <char*>cnp.PyArray_DATA(rows), most
        )
        with nogil:
            n = shard_scan(&self.view, &cursor, end, &scan)
        if n == 0 and cursor < end:
            return self.scan(cursor, end, 2 * most, whole, horizon)
        return cursor, keys[:n], rows[:n]

    def set_limits(self, uint64_t quota, uint64_t lifetime, uint64_t earlier_steps):
        """Set the most rows and the most steps without a write, each 0 for no limit.

        Clocks count from ``earlier_steps``. Nobody else may be using the shard.
        """
        self.stamps.quota, self.stamps.lifetime = quota, lifetime
        self.stamps.earlier_steps = earlier_steps

    def trim(self):
        """Evict the oldest rows, down to the quota."""
        cdef bint done
        with nogil:
            done = shard_trim(&self.view)
        if not done:
            raise MemoryError()

    def advance(self, int64_t clock):
        """Have later writes belong to ``clock``, or to a later one that the shard has seen.

        Returns which it is.
        """
        cdef int64_t earlier = self.stamps.earlier_steps
        return <int64_t>raise_to(&self.stamps.step, max(0, earlier + clock)) - earlier

    def first_stamp(self):
        """Return the lowest stamp of the present step."""
        return (PEEK(&self.stamps.step) << STEP_SHIFT) + 1

    def horizon(self, int64_t clock):
        """Return the lowest stamp of a row that has not expired at ``clock``."""
        return horizon_at(self.stamps, max(0, <int64_t>self.stamps.earlier_steps + clock))

    def sweep(self, uint64_t horizon, bint at_once):
        """Free the rows below ``horizon``: ``at_once``, or if the last sweep is long enough ago."""
        cdef bint done = True
        if at_once or sweep_is_due(self.stamps, horizon):
            with nogil:
                done = sweep(&self.view, horizon)
        if not done:
            raise MemoryError()

    @property
    def losses(self):
        """The rows evicted, those freed after they expired, and the evictions towards a fading."""
        return PEEK(&self.stamps.evicted), PEEK(&self.stamps.expired), self.stamps.turnover

    @losses.setter
    def losses(self, counts):
        self.stamps.evicted, self.stamps.expired, self.stamps.turnover = counts

    def mark_saved(self):
        """Have ``changes`` count from now. Nobody else may be using the shard."""
        shard_mark_saved(&self.view)

    def changes(self):
        """Return the horizon of the rows written since ``mark_saved``, and the keys that went.

        Returns None if they are not known. Nobody else may be using the shard.
        """
        cdef gone_t* gone = self.stamps.gone
        cdef int64_t s, n = 0
        if not self.stamps.tracking:
            return None
        for s in range(SEGMENTS):
            n += gone[s].count
        cdef cnp.ndarray keys = new_vector(n, cnp.NPY_UINT64)
        cdef uint64_t* out = <uint64_t*>cnp.PyArray_DATA(keys)
        with nogil:
            for s in range(SEGMENTS):
                memcpy(out, <char*>self.view.arena + gone[s].block, 8 * gone[s].count)
                out += gone[s].count
        return self.stamps.saved + 1, keys
