"""The keys of one row's lists, words and crosses, which Python makes for whole columns of files."""

from libc.math cimport pow, sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t

from coding cimport Plan, Source, own_name
from scan cimport SCAN_HASH_START, mix_key, scan_hash
from spelling cimport MARK_BLANK, MARK_LOST, ROOM, Cell, Rules, hashed, spelled

cdef enum:
    MOST_WORDS = 1000  # repeats are found by comparing all pairs

ctypedef struct Items:
    const uint8_t* text
    const int32_t* bounds  # the start and the end of each
    Py_ssize_t count

# One column of one cross. It gives its own name, or if `place` is not -1 that of the code's bin.
ctypedef struct CrossPart:
    int64_t column, place, is_last


cdef inline Cell item_at(Items items, Py_ssize_t i) noexcept nogil:
    return Cell(items.text + items.bounds[2 * i], items.bounds[2 * i + 1] - items.bounds[2 * i])


cdef inline uint64_t hash_on(uint64_t state, Cell cell) noexcept nogil:
    return scan_hash(state, cell.text, cell.size)


cdef inline Py_ssize_t write_list(
    const Plan* plan, Items items, uint64_t* keys, float* values
) noexcept nogil:
    """As ``items_as_bag``. Return the count of entries, or -1 if an id has lost digits."""
    cdef Py_ssize_t i, count = 0
    cdef uint8_t room[ROOM]
    cdef uint8_t mark
    for i in range(items.count):
        mark = hashed(plan.prefix_hash, spelled(item_at(items, i), &plan.rules, room), keys + count)
        if mark == MARK_LOST:
            return -1
        count += mark != MARK_BLANK
    if not count:
        keys[0], count = mix_key(plan.prefix_hash), 1
    cdef float value = <float>pow(count, -0.5)
    for i in range(count):
        values[i] = value
    return count


cdef inline bint add_new(uint64_t state, uint64_t* keys, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i = 0
    keys[count] = mix_key(state)
    while keys[i] != keys[count]:
        i += 1
    return i == count


cdef inline Py_ssize_t write_terms(
    const Plan* plan, Items words, double pair_value, double length, uint64_t* keys, float* values
) noexcept nogil:
    """As ``terms_of``. Return the count of entries, or -1 if there are too many words."""
    cdef Py_ssize_t i, count = 0, singles
    cdef uint64_t state
    if words.count > MOST_WORDS:
        return -1
    for i in range(words.count):
        count += add_new(hash_on(plan.prefix_hash, item_at(words, i)), keys, count)
    singles = count
    for i in range(1, words.count):
        state = scan_hash(hash_on(plan.prefix_hash, item_at(words, i - 1)), <const uint8_t*>b" ", 1)
        count += add_new(hash_on(state, item_at(words, i)), keys, count)
    cdef double squares = singles
    for _ in range(count - singles):
        squares += pair_value * pair_value
    for i in range(count):
        values[i] = <float>(length * (1 if i < singles else pair_value) / sqrt(squares))
    return count


cdef inline void hash_cross_part(
    const CrossPart* part, bint is_first, const Plan* plan, const Source* source, Items bin_names,
    Py_ssize_t rows, const uint64_t* codes, Py_ssize_t width, uint64_t* out,
) noexcept nogil:
    """Go on with each row's hash in ``out``, which the last part makes a key."""
    cdef uint8_t room[ROOM]
    cdef Rules rules = plan.rules
    cdef uint64_t state
    cdef Py_ssize_t i
    rules.thousands = c","
    for i in range(rows):
        state = SCAN_HASH_START
        if not is_first:
            state = scan_hash(out[i * width], <const uint8_t*>b" & ", 3)
        if part.place < 0:
            state = hash_on(hash_on(state, plan.prefix), own_name(source, &rules, i, room))
        elif <uint32_t>codes[i * width + part.place] < bin_names.count:
            state = hash_on(state, item_at(bin_names, <uint32_t>codes[i * width + part.place]))
        out[i * width] = mix_key(state) if part.is_last else state
