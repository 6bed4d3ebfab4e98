/* Arithmetic on rows: first values, copies and optimizer steps. A row is its values, then its state. */
#ifndef MPIPS_ROWS_H
#define MPIPS_ROWS_H

#include <string.h>
#include <tgmath.h>
#undef I

#include "clones.h"
#include "float16.h"
#include "mixer.h"

enum { FLOAT32, FLOAT64, INT32, INT64 };
enum { RULE_ADD, RULE_ASSIGN, RULE_SGD, RULE_ADAGRAD, RULE_ROW_ADAGRAD, RULE_ADAM, RULE_FTRL };
enum { INIT_CONSTANT, INIT_NORMAL, INIT_UNIFORM };

typedef struct {
    int type, rule, init;
    int64_t dim, value_bytes, row_bytes;
    double settings[3], init_settings[2];
    uint64_t stream; /* from the seed and the table's name */
    int half;        /* whether a shard keeps the values as float16 */
} layout_t;

#define ROWS_AHEAD 16

/* Into the second-level cache, which keeps more misses in flight than the first. */
MPIPS_INLINE void prefetch_far(const char *address) { __builtin_prefetch(address, 0, 2); }

/* Also takes the line from other cores. Compilers emit this only for a named processor. */
MPIPS_INLINE void prefetch_to_write(const char *address) {
#ifdef __x86_64__
    __asm__("prefetchw %0" : : "m"(*address));
#else
    __builtin_prefetch(address, 1);
#endif
}

MPIPS_INLINE void prefetch_bytes(const char *start, int64_t bytes) {
    /* The hardware takes over on a longer row. */
    for (int64_t at = 0; at < bytes && at < 512; at += 64) prefetch_far(start + at);
    prefetch_far(start + bytes - 1); /* a row seldom begins where a cache line does */
}

/* A call to memcpy costs more than a short row. */
MPIPS_INLINE void copy_bytes(char *restrict to, const char *restrict from, int64_t bytes) {
    int64_t at = 0;
    if (bytes > 1024) {
        memcpy(to, from, bytes);
        return;
    }
    for (; at + 64 <= bytes; at += 64) memcpy(to + at, from + at, 64);
    if (bytes & 32) memcpy(to + at, from + at, 32), at += 32;
    if (bytes & 16) memcpy(to + at, from + at, 16), at += 16;
    if (bytes & 8) memcpy(to + at, from + at, 8), at += 8;
    if (bytes & 4) memcpy(to + at, from + at, 4);
}

#define REAL float
#define TYPED(name) name##_float32
#include "optimizers.h"
#define REAL double
#define TYPED(name) name##_float64
#include "optimizers.h"

/* A row that would overflow stays as it is; returns the index of such a row, or -1. */
#define DEFINE_INTEGER_ADD(name, INT, UNSIGNED)                                                  \
    MPIPS_CLONES static int64_t name(char *const *rows, const char *const *pushed, int64_t n,    \
                                     int64_t dim) {                                              \
        int64_t overflowed = -1;                                                                 \
        for (int64_t i = 0; i < n; i++) {                                                        \
            if (i + ROWS_AHEAD < n) prefetch_bytes(rows[i + ROWS_AHEAD], dim * sizeof(INT));     \
            UNSIGNED *restrict row = (UNSIGNED *)rows[i], signs = 0;                             \
            const UNSIGNED *restrict added = (const UNSIGNED *)pushed[i];                        \
            for (int64_t j = 0; j < dim; j++) {                                                  \
                UNSIGNED sum = row[j] + added[j];                                                \
                signs |= (sum ^ row[j]) & (sum ^ added[j]);                                      \
                row[j] = sum;                                                                    \
            }                                                                                    \
            if ((INT)signs >= 0) continue;                                                       \
            for (int64_t j = 0; j < dim; j++) row[j] -= added[j];                                \
            overflowed = i;                                                                      \
        }                                                                                        \
        return overflowed;                                                                       \
    }
DEFINE_INTEGER_ADD(add_int32, int32_t, uint32_t)
DEFINE_INTEGER_ADD(add_int64, int64_t, uint64_t)

/* Takes one step on each row. Returns the index of an integer row that overflowed, or -1. */
static int64_t step_rows(const layout_t *layout, double lr, char *const *rows,
                         const char *const *pushed, int64_t n) {
    switch (layout->type) {
    case INT32: return add_int32(rows, pushed, n, layout->dim);
    case INT64: return add_int64(rows, pushed, n, layout->dim);
    case FLOAT32: step_rows_float32(layout, lr, rows, pushed, n); return -1;
    default: step_rows_float64(layout, lr, rows, pushed, n); return -1;
    }
}

#define STEPPED_AT_ONCE 64

/* Steps distinct rows of one float32 under FTRL as the elements of a wide row, which vectorizes. */
MPIPS_CLONES static void step_ftrl_scalars(const layout_t *layout, double lr, char *const *rows,
                                           const char *const *pushed, int64_t n) {
    const double *settings = layout->settings;
    float wide[3 * STEPPED_AT_ONCE], gradients[STEPPED_AT_ONCE];
    for (; n >= STEPPED_AT_ONCE; n -= STEPPED_AT_ONCE, rows += STEPPED_AT_ONCE, pushed += STEPPED_AT_ONCE) {
        for (int i = 0; i < STEPPED_AT_ONCE; i++) {
            gradients[i] = *(const float *)pushed[i];
            for (int part = 0; part < 3; part++) wide[part * STEPPED_AT_ONCE + i] = ((float *)rows[i])[part];
        }
        ftrl_float32(wide, gradients, STEPPED_AT_ONCE, 1 / lr, settings[0], settings[1], settings[2]);
        for (int i = 0; i < STEPPED_AT_ONCE; i++)
            for (int part = 0; part < 3; part++) ((float *)rows[i])[part] = wide[part * STEPPED_AT_ONCE + i];
    }
    step_rows(layout, lr, rows, pushed, n);
}

/* Makes the optimizer continue from the row's present values. */
static inline void reset_state(const layout_t *layout, double lr, char *row) {
    if (layout->row_bytes == layout->value_bytes) return;
    memset(row + layout->value_bytes, 0, layout->row_bytes - layout->value_bytes);
    if (layout->rule != RULE_FTRL) return;
    if (layout->type == FLOAT32)
        anchor_ftrl_float32(layout, lr, (float *)row);
    else
        anchor_ftrl_float64(layout, lr, (double *)row);
}

static inline void store_number(const layout_t *layout, char *row, int64_t j, double value) {
    switch (layout->type) {
    case FLOAT32: ((float *)row)[j] = layout->half ? nearest_float16(value) : value; break;
    case FLOAT64: ((double *)row)[j] = value; break;
    case INT32: ((int32_t *)row)[j] = value; break;
    default: ((int64_t *)row)[j] = value;
    }
}

/* Draw number `counter` of a row, uniform in (0, 1). */
static inline double uniform_draw(uint64_t row_stream, uint64_t counter) {
    return ((mix_key(row_stream + (counter + 1) * GOLDEN_RATIO_64) >> 12) + 0.5) * 0x1p-52;
}

static void draw_values(const layout_t *layout, uint64_t mixed_key, char *row) {
    uint64_t stream = mix_key(mixed_key ^ layout->stream), draws = 0;
    double first = layout->init_settings[0], second = layout->init_settings[1];
    for (int64_t j = 0; j < layout->dim; j++) {
        if (layout->init == INIT_CONSTANT) {
            store_number(layout, row, j, first);
        } else if (layout->init == INIT_UNIFORM) {
            store_number(layout, row, j, first + (second - first) * uniform_draw(stream, draws++));
        } else { /* Marsaglia's polar method gives two at a time. */
            double x, y, square;
            do {
                x = 2 * uniform_draw(stream, draws++) - 1;
                y = 2 * uniform_draw(stream, draws++) - 1;
            } while ((square = x * x + y * y) >= 1);
            double scale = first * sqrt(-2 * log(square) / square);
            store_number(layout, row, j, x * scale);
            if (++j < layout->dim) store_number(layout, row, j, y * scale);
        }
    }
}

static inline int starts_at_zero(const layout_t *layout) {
    return layout->init == INIT_CONSTANT && layout->init_settings[0] == 0;
}

/* Writes what a missing key holds: `bytes` is the length of its values, or of its whole row. */
MPIPS_INLINE void initial_row(const layout_t *layout, double lr, uint64_t mixed_key, char *row,
                              int64_t bytes) {
    if (starts_at_zero(layout)) {
        memset(row, 0, bytes);
        return;
    }
    draw_values(layout, mixed_key, row);
    if (bytes == layout->row_bytes) reset_state(layout, lr, row);
}

#endif
