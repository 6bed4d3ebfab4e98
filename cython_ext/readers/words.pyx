"""Finds the words in UTF-8 text, by the rules of ``mpips.data.columns.words``."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t

import numpy as np

cdef enum:
    IS_SPACE, IS_LETTER, IS_MARK, IS_ALONE, IS_APOSTROPHE

SPACE, LETTER, MARK, ALONE, APOSTROPHE = IS_SPACE, IS_LETTER, IS_MARK, IS_ALONE, IS_APOSTROPHE


cdef inline uint8_t read_kind(
    const uint8_t* text, int32_t* at, int32_t end, const uint8_t* kinds, Py_ssize_t known
) noexcept nogil:
    """Return the kind of the character ``at`` a place before ``end``, and move past it."""
    cdef uint32_t point = text[at[0]]
    at[0] += 1
    if point < 128:
        return kinds[point]
    point &= 0x1f if point < 0xe0 else 0x0f if point < 0xf0 else 0x07
    while at[0] < end and text[at[0]] >> 6 == 2:
        point = point << 6 | text[at[0]] & 0x3f
        at[0] += 1
    return kinds[point] if point < known else IS_SPACE


def find_words(
    const int32_t[::1] starts not None,
    const int32_t[::1] ends not None,
    const uint8_t[::1] text not None,
    const uint8_t[::1] kinds not None,
):
    """Return where each cell's words begin among all words, and their starts and ends in ``text``.

    ``kinds`` has the kind of each code point, ASCII at least. Any beyond it are spaces.
    """
    cdef Py_ssize_t cell, cells = starts.shape[0], known = kinds.shape[0], most = 0, count = 0
    cdef int32_t at, end, here, ahead
    cdef uint8_t kind, word  # the kind of the word that is being read
    if ends.shape[0] != cells or known < 128:
        raise ValueError("there must be as many ends as starts, and a kind for all of ASCII")
    for cell in range(cells):
        if not 0 <= starts[cell] <= ends[cell] <= text.shape[0]:
            raise ValueError("a cell reaches outside the text")
        most += ends[cell] - starts[cell]
    offsets, bounds = np.zeros(cells + 1, np.int64), np.empty((2, most + 1), np.int32)
    cdef int64_t[::1] offset = offsets
    cdef int32_t[::1] first = bounds[0], last = bounds[1]
    cdef const uint8_t* base = &text[0] if most else NULL
    with nogil:
        for cell in range(cells):
            at, end, word = starts[cell], ends[cell], IS_SPACE
            while at < end:
                here = at
                kind = read_kind(base, &at, end, &kinds[0], known)
                if kind == IS_MARK:
                    last[count - 1 if word != IS_SPACE else count] = at
                    continue
                if kind == IS_APOSTROPHE:
                    ahead, kind = at, IS_SPACE
                    if word == IS_LETTER and at < end:
                        if read_kind(base, &ahead, end, &kinds[0], known) == IS_LETTER:
                            kind = IS_LETTER
                # No branch on whether a word begins or ends here, which cannot be predicted.
                first[count] = here
                count += (kind == IS_ALONE) | ((kind == IS_LETTER) & (word != IS_LETTER))
                last[count - (kind != IS_SPACE)] = at
                word = kind
            offset[cell + 1] = count
    return offsets, bounds[0, :count], bounds[1, :count]
