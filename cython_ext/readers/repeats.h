/* Finding the cells of a column that repeat earlier ones, so that each is coded only once.
 *
 * A small cache remembers the latest. What it misses, or what is too long for it, counts as new. */
#ifndef MPIPS_REPEATS_H
#define MPIPS_REPEATS_H

#include <string.h>

#include "clones.h"
#include "mixer.h"

#define REMEMBERED_BITS 11
#define LONGEST_REMEMBERED 16
#define READ_AT_ONCE 64
#define ROWS_ON_TRIAL 256 /* if hardly any of so many repeat, the rest are not worth a look */

typedef struct {
    uint64_t words[2];
    int32_t size, number;
} remembered_t;

MPIPS_INLINE uint32_t place_of(const remembered_t *cell) {
    return (cell->words[0] + 31 * cell->words[1]) * GOLDEN_RATIO_64 >> (64 - REMEMBERED_BITS);
}

/* Returns the number that is remembered for the cell's bytes, or else remembers the one given. */
MPIPS_INLINE int32_t recall(remembered_t *found, const remembered_t *cell, int32_t number) {
    uint64_t differs = (found->words[0] ^ cell->words[0]) | (found->words[1] ^ cell->words[1]);
    if (!(differs | (found->size ^ cell->size))) return found->number;
    *found = *cell;
    return found->number = number;
}

MPIPS_INLINE int is_futile(int64_t rows, int32_t distinct) {
    return rows == ROWS_ON_TRIAL && distinct > ROWS_ON_TRIAL - ROWS_ON_TRIAL / 16;
}

/* Gives each of `n` cells a number, and lists the bounds of each number's first cell. Returns how
 * many numbers there are, or 0 if that does not pay. */
static int32_t number_cells(const uint8_t *text, int64_t text_size, const int32_t *starts,
                            const int32_t *ends, int64_t n, int32_t *restrict numbers,
                            int32_t *restrict own_starts, int32_t *restrict own_ends) {
    static const uint64_t ONES[4] = {~0ULL, ~0ULL, 0, 0};
    remembered_t cache[1 << REMEMBERED_BITS];
    int32_t count = 0;
    memset(cache, 0xff, sizeof cache);
    for (int64_t first = 0; first < n; first += READ_AT_ONCE) {
        if (is_futile(first, count)) return 0;
        int run = n - first < READ_AT_ONCE ? n - first : READ_AT_ONCE;
        remembered_t cells[READ_AT_ONCE];
        uint32_t places[READ_AT_ONCE];
        /* The text is read first, so that no mispredicted branch waits for it. */
        for (int k = 0; k < run; k++) {
            int32_t start = starts[first + k], size = ends[first + k] - start;
            uint64_t words[2] = {0}, masks[2] = {0};
            if (size > LONGEST_REMEMBERED || start > text_size - LONGEST_REMEMBERED) {
                words[0] = first + k; /* which no other cell of so great a size has */
                size = LONGEST_REMEMBERED + 1;
            } else {
                memcpy(words, text + start, LONGEST_REMEMBERED);
                memcpy(masks, (const char *)ONES + LONGEST_REMEMBERED - size, LONGEST_REMEMBERED);
                words[0] &= masks[0], words[1] &= masks[1];
            }
            cells[k] = (remembered_t){{words[0], words[1]}, size};
            __builtin_prefetch(cache + (places[k] = place_of(cells + k)));
        }
        for (int64_t k = 0, i = first; k < run; k++, i++) {
            if (i + READ_AT_ONCE < n) __builtin_prefetch(text + starts[i + READ_AT_ONCE] + 8);
            if ((numbers[i] = recall(cache + places[k], cells + k, count)) == count)
                own_starts[count] = starts[i], own_ends[count++] = ends[i];
        }
    }
    return count;
}

/* Likewise for values, which are equal if their bits are. */
static int32_t number_values(const double *values, int64_t n, int32_t *restrict numbers,
                             double *restrict own_values) {
    remembered_t cache[1 << REMEMBERED_BITS];
    int32_t count = 0;
    memset(cache, 0xff, sizeof cache);
    for (int64_t i = 0; i < n; i++) {
        if (is_futile(i, count)) return 0;
        remembered_t cell = {.size = 8};
        memcpy(cell.words, values + i, 8);
        cell.words[0] ^= cell.words[0] >> 32; /* whole numbers differ only in their high bits */
        if ((numbers[i] = recall(cache + place_of(&cell), &cell, count)) == count)
            own_values[count++] = values[i];
    }
    return count;
}

#endif
