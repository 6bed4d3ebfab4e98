/* Finding and summing the repeated keys of a batch, and moving its rows about. */
#ifndef MPIPS_AGGREGATE_H
#define MPIPS_AGGREGATE_H

#include "key_index.h"
#include "rows.h"

MPIPS_INLINE int64_t list_repeats(const uint64_t *keys, int64_t n, uint64_t *restrict distinct,
                                  uint32_t *restrict firsts, uint32_t *restrict repeats, int few) {
    /* While it fits the cache, a sparse index makes a collision, and so a mispredicted branch, rare. */
    key_index index = {.keys = distinct};
    if (!index_allocate(&index, n * (few ? 7 : 2), few)) return -1;
    int64_t count = 0;
    for (int64_t i = 0; i < n; i++) {
        if (!few && i + 16 < n) index_prefetch(&index, keys[i + 16]);
        uint64_t key = keys[i], at = index_seek(&index, key, few);
        int64_t number = index_number(&index, at, few);
        if (number >= 0) {
            *repeats++ = i;
            *repeats++ = number;
        } else {
            firsts[count] = i;
            index_store(&index, at, key, count++, few);
        }
    }
    free(index.slots);
    return count;
}

/* Lists each distinct key with its first row. Each later row goes in `repeats`, followed by the
 * number of its key. Returns how many keys are distinct, or -1 without memory. */
static int64_t find_repeats(const uint64_t *keys, int64_t n, uint64_t *distinct, uint32_t *firsts,
                            uint32_t *repeats) {
    return n <= 32768 ? list_repeats(keys, n, distinct, firsts, repeats, 1)
                      : list_repeats(keys, n, distinct, firsts, repeats, 0);
}

/* Adds the repeats up in `sums`, in order, and points their keys' sources past the n rows given.
 * Returns how many rows of `sums` are used, or -1 - row for a row that overflowed an integer. */
static int64_t sum_repeats(int type, int64_t dim, int64_t bytes, const char *values, int64_t n,
                           uint32_t *sources, const uint32_t *repeats, int64_t count, char *sums) {
    layout_t adding = {.type = type, .rule = RULE_ADD, .dim = dim, bytes, bytes};
    int64_t used = 0;
    for (int64_t done = 0, run; done < count; done += run) {
        char *rows[256];
        const char *added[256];
        const uint32_t *pairs = repeats + 2 * done;
        run = count - done < 256 ? count - done : 256;
        for (int64_t i = 0; i < run; i++) {
            uint32_t *source = sources + pairs[2 * i + 1];
            if (*source < n) {
                copy_bytes(sums + used * bytes, values + *source * bytes, bytes);
                *source = n + used++;
            }
            rows[i] = sums + (*source - n) * bytes;
            added[i] = values + pairs[2 * i] * bytes;
        }
        int64_t overflowed = step_rows(&adding, 0, rows, added, run);
        if (overflowed >= 0) return -1 - (int64_t)pairs[2 * overflowed];
    }
    return used;
}

/* Adds row i of `values` to row numbers[i] of `sums`. Returns an i that overflowed, or -1. */
static int64_t add_numbered(int type, int64_t dim, int64_t bytes, const char *values,
                            const uint32_t *numbers, int64_t n, char *sums) {
    layout_t adding = {.type = type, .rule = RULE_ADD, .dim = dim, bytes, bytes};
    for (int64_t done = 0, run; done < n; done += run) {
        char *rows[256];
        const char *added[256];
        run = n - done < 256 ? n - done : 256;
        for (int64_t i = 0; i < run; i++) {
            rows[i] = sums + numbers[done + i] * bytes;
            added[i] = values + (done + i) * bytes;
        }
        int64_t overflowed = step_rows(&adding, 0, rows, added, run);
        if (overflowed >= 0) return done + overflowed;
    }
    return -1;
}

#define DEFINE_ALL_FINITE(name, BITS, EXPONENT, EXPONENT_ONE)                      \
    MPIPS_CLONES static int name(const BITS *numbers, int64_t n) {                 \
        /* Only an exponent of all ones carries into the sign. */                  \
        BITS carries = 0;                                                          \
        for (int64_t i = 0; i < n; i++) carries |= (numbers[i] & EXPONENT) + EXPONENT_ONE; \
        return !(carries >> (8 * sizeof(BITS) - 1));                               \
    }
DEFINE_ALL_FINITE(all_finite_float32, uint32_t, 0x7f800000u, 0x00800000u)
DEFINE_ALL_FINITE(all_finite_float64, uint64_t, 0x7ff0000000000000u, 0x0010000000000000u)

MPIPS_AVX512_CLONE static void gather_rows(char *out, const char *values, int64_t rows,
                                           const char *sums, const uint32_t *sources, int64_t n,
                                           int64_t bytes) {
    for (int64_t i = 0; i < n; i++) {
        const char *row = sources[i] < rows ? values + sources[i] * bytes
                                            : sums + (sources[i] - rows) * bytes;
        if (bytes == 4)
            memcpy(out + i * 4, row, 4);
        else
            copy_bytes(out + i * bytes, row, bytes);
    }
}

static void scatter_rows(char *out, const char *rows, const uint32_t *sources,
                         int64_t n, int64_t bytes) {
    for (int64_t i = 0; i < n; i++) {
        if (bytes == 4)
            memcpy(out + sources[i] * 4ULL, rows + i * 4, 4);
        else
            copy_bytes(out + sources[i] * bytes, rows + i * bytes, bytes);
    }
}

#endif
