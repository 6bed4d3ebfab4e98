"""From one row's codes to its entries. ``codes.expand`` says what the codes stand for."""

from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

cdef enum:
    LEVELS = 3

cdef enum:
    IS_KEY, IS_BIN, IS_VALUED_BIN, IS_UNUSED

ctypedef struct Layout:
    Py_ssize_t width
    Py_ssize_t mixed  # all codes after so many are keys
    Py_ssize_t widest  # the room that a row needs
    Py_ssize_t bins
    const uint8_t* kinds
    const uint16_t* fields
    const float* values
    const uint64_t* value_keys
    const uint64_t* bin_keys


cdef inline Layout layout_of(
    const uint8_t[::1] kinds, const uint16_t[::1] fields, const float[::1] values,
    const uint64_t[::1] value_keys, const uint64_t[:, ::1] bin_keys,
) except *:
    """The caller keeps the arrays alive."""
    cdef Py_ssize_t width = kinds.shape[0], place
    cdef Layout layout = Layout(width, 0, 0, bin_keys.shape[0], NULL, NULL, NULL, NULL, NULL)
    if not width == fields.shape[0] == values.shape[0] == value_keys.shape[0]:
        raise ValueError("each code of a row needs a kind, a field, a value and a value key")
    if bin_keys.shape[1] != LEVELS + 1:
        raise ValueError("there must be three keys and a count for a bin")
    for place in range(width):
        layout.widest += 1 if kinds[place] == IS_KEY else LEVELS + (kinds[place] != IS_BIN)
        if kinds[place] != IS_KEY:
            layout.mixed = place + 1
    if width:
        layout.kinds, layout.fields = &kinds[0], &fields[0]
        layout.values, layout.value_keys = &values[0], &value_keys[0]
    if layout.bins:
        layout.bin_keys = &bin_keys[0, 0]
    return layout


cdef inline Py_ssize_t expand_row(
    Layout layout, const uint64_t* code, uint64_t* key, float* value, uint16_t* field
) noexcept nogil:
    """Return the count of entries written, or -1 if a code names a bin that does not exist."""
    cdef Py_ssize_t place, i, n = 0, mixed = layout.mixed, rest = layout.width - layout.mixed
    cdef const uint64_t* found
    cdef uint32_t bits
    for place in range(mixed):
        if layout.kinds[place] == IS_KEY:
            key[n], field[n], value[n] = code[place], layout.fields[place], layout.values[place]
            n += 1
            continue
        if layout.kinds[place] == IS_UNUSED:
            continue
        bits = <uint32_t>code[place]
        if bits >= layout.bins:
            return -1
        found = layout.bin_keys + (LEVELS + 1) * <Py_ssize_t>bits
        memcpy(key + n, found, 8 * LEVELS)
        for i in range(LEVELS):
            field[n + i], value[n + i] = layout.fields[place], layout.values[place]
        n += min(found[LEVELS], <uint64_t>LEVELS)
        if layout.kinds[place] != IS_BIN:
            bits = code[place] >> 32
            key[n], field[n] = layout.value_keys[place], layout.fields[place]
            memcpy(value + n, &bits, 4)
            n += 1
    if rest:
        memcpy(key + n, code + mixed, 8 * rest)
        memcpy(value + n, layout.values + mixed, 4 * rest)
        memcpy(field + n, layout.fields + mixed, 2 * rest)
    return n + rest
