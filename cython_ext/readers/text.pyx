"""Counting, tidying, dividing and hashing lines of text."""

from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memchr, memcpy

from scan cimport SCAN_HASH_START, scan_count, scan_hash, mix_key

import numpy as np


cdef extern from "byte_mask.h" nogil:
    bint any_return_or_high_byte(const uint8_t* text, Py_ssize_t size)


def count_newlines(const uint8_t[::1] text not None):
    cdef Py_ssize_t count = 0
    if text.shape[0]:
        with nogil:
            count = scan_count(&text[0], text.shape[0], c"\n")
    return count


def line_starts(const uint8_t[::1] text not None):
    """Return where each line starts, and then the size. Lines end with LF, CRLF or CR."""
    cdef Py_ssize_t size = text.shape[0], lines = 0, returns, at = 0
    if size == 0:
        return np.zeros(1, np.int64)
    cdef const uint8_t* p = &text[0]
    cdef const uint8_t* found
    returns = scan_count(p, size, c"\r")
    starts = np.zeros(count_newlines(text) + returns + 2, np.int64)
    cdef int64_t[::1] start = starts
    with nogil:
        while at < size:
            if returns:
                while at < size and p[at] != c"\n" and p[at] != c"\r":
                    at += 1
                at += 1 + (at + 1 < size and p[at] == c"\r" and p[at + 1] == c"\n")
            else:
                found = <const uint8_t*>memchr(p + at, c"\n", size - at)
                at = found + 1 - p if found else size
            lines += 1
            start[lines] = min(at, size)
    return starts[:lines + 1]


def hash_strings(list strings not None):
    """Return the stable 64-bit hash of each ``str`` (as UTF-8) or ``bytes``."""
    keys = np.empty(len(strings), np.uint64)
    cdef uint64_t[::1] out = keys
    cdef const char* text
    cdef Py_ssize_t i, size
    for i in range(out.shape[0]):
        string = strings[i]
        if isinstance(string, str):
            text = PyUnicode_AsUTF8AndSize(string, &size)
        elif isinstance(string, bytes):
            text, size = <bytes>string, len(<bytes>string)
        else:
            raise TypeError(f"item {i} is {type(string).__name__}; only str and bytes are hashed")
        out[i] = mix_key(scan_hash(SCAN_HASH_START, <const uint8_t*>text, size))
    return keys


def take_lines(const uint8_t[::1] text not None, const int64_t[::1] lines not None):
    """Return the lines with these rising indices. Each ends with a line feed."""
    cdef Py_ssize_t i, line = 0, size = 0, count = count_newlines(text)
    for i in range(lines.shape[0]):
        if not (lines[i - 1] if i else -1) < lines[i] < count:
            raise IndexError(f"the indices must rise, and stay within the {count} lines")
    if lines.shape[0] == 0:
        return b""
    kept = np.empty(text.shape[0], np.uint8)
    cdef uint8_t[::1] out = kept
    cdef const uint8_t* p = &text[0]
    cdef const uint8_t* end = p + text.shape[0]
    cdef const uint8_t* start = p
    with nogil:
        for i in range(lines.shape[0]):
            while line <= lines[i]:
                start, p = p, <const uint8_t*>memchr(p, c"\n", end - p) + 1
                line += 1
            memcpy(&out[size], start, p - start)
            size += p - start
    return kept[:size].tobytes()


def deal(Py_ssize_t count, uint64_t part, uint64_t parts, uint64_t salt):
    """Return the indices of one out of every ``parts`` of ``count`` rows.

    Each group of rows starts at a random part, so that no pattern in the file lines up with it.
    Checkpoints depend on the result.
    """
    if part >= parts or count < 0:
        raise ValueError(f"there is no part {part} among {parts} of {count} rows")
    indices = np.empty(count // parts + 1, np.int64)
    cdef int64_t[::1] index = indices
    cdef Py_ssize_t group, taken = 0
    with nogil:
        for group in range(index.shape[0]):
            index[taken] = group * parts + (
                part + parts - mix_key(mix_key(salt) + group) % parts
            ) % parts
            taken += index[taken] < count
    return indices[:taken]


def squeeze_blanks(const uint8_t[::1] text not None):
    """Return lines with one space for each run of spaces and tabs, and none at their ends."""
    squeezed = np.empty(text.shape[0] + 1, np.uint8)
    cdef uint8_t[::1] out = squeezed
    cdef Py_ssize_t i, size = 0
    cdef uint8_t byte
    cdef bint is_blank, after_blank = False, in_line = False
    with nogil:
        for i in range(text.shape[0]):
            byte = text[i]
            is_blank = (byte == c" ") | (byte == c"\t")
            out[size] = c" "
            size += after_blank & in_line & (not is_blank) & (byte != c"\n")
            out[size] = byte
            size += not is_blank
            in_line, after_blank = (in_line | (not is_blank)) & (byte != c"\n"), is_blank
    return squeezed[:size].tobytes()


def is_plain(const uint8_t[::1] text not None):
    """Say whether the text is ASCII without carriage returns, and so needs no more care."""
    cdef bint odd = False
    if text.shape[0]:
        with nogil:
            odd = any_return_or_high_byte(&text[0], text.shape[0])
    return not odd


def with_line_feeds(const uint8_t[::1] text not None):
    """Return the text with a line feed in the place of each CRLF and each other CR."""
    if text.shape[0] == 0:
        return b""
    tidied = np.empty(text.shape[0], np.uint8)
    cdef uint8_t[::1] out = tidied
    cdef const uint8_t* p = &text[0]
    cdef const uint8_t* end = p + text.shape[0]
    cdef const uint8_t* found
    cdef Py_ssize_t size = 0, length
    with nogil:
        while p < end:
            found = <const uint8_t*>memchr(p, c"\r", end - p)
            length = (found if found else end) - p
            memcpy(&out[size], p, length)
            size, p = size + length, p + length
            if found:
                out[size] = c"\n"
                size, p = size + 1, p + 1 + (p + 1 < end and p[1] == c"\n")
    return tidied[:size].tobytes()
