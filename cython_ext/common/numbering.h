/* Numbering keys as they first appear, where most of them are repeats. */
#ifndef MPIPS_NUMBERING_H
#define MPIPS_NUMBERING_H

#include "key_index.h"
#include "marked.h"

#define NUMBERED_AT_ONCE 512
#define FIRST_SLOTS (1 << 18) /* at most, so that an index of few distinct keys stays in the cache */

MPIPS_INLINE int is_another(const key_index *index, int32_t number, uint64_t key) {
    return (index->keys[number + (number < 0)] != key) & (number >= 0);
}

/* Numbers up to NUMBERED_AT_ONCE keys in an index that holds `count`, and returns its new count.
 * Its slots and its keys must have room for n + 1 more. */
MPIPS_INLINE uint32_t number_run(const key_index *shared, uint32_t count, const uint64_t *keys,
                                 int n, int32_t *restrict numbers) {
    const key_index index = *shared; /* a copy, which the stores below cannot change */
    uint32_t places[NUMBERED_AT_ONCE];
    uint16_t listed[NUMBERED_AT_ONCE];
    uint8_t marks[NUMBERED_AT_ONCE + SPARE_MARKS];
    /* Known keys go first: that only reads, so no key waits for the last. They probe in rounds,
     * with no branch on a slot, up to their own or an empty one. */
    for (int i = 0; i < n; i++) places[i] = index_home(&index, keys[i]);
    for (int i = 0; i < n; i++) numbers[i] = index.slots[places[i]] - 1;
    for (int i = 0; i < n; i++) marks[i] = is_another(&index, numbers[i], keys[i]);
    for (int left = list_marked(marks, n, listed); left; left = keep_marked(marks, left, listed))
        for (int k = 0; k < left; k++) {
            int i = listed[k];
            numbers[i] = index.slots[places[i] = index_next(&index, places[i])] - 1;
            marks[k] = is_another(&index, numbers[i], keys[i]);
        }
    for (int i = 0; i < n; i++) marks[i] = numbers[i] < 0;
    for (int k = 0, left = list_marked(marks, n, listed); k < left; k++) {
        int i = listed[k];
        uint64_t at = places[i];
        /* Its slot is still empty, unless a key of this run has taken it. */
        if (__builtin_expect(index.slots[at], 0)) {
            at = index_seek(&index, keys[i], 0);
            if ((numbers[i] = index_number(&index, at, 0)) >= 0) continue;
        }
        index_store(&index, at, keys[i], numbers[i] = count++, 0);
    }
    return count;
}

/* Numbers the keys of one batch; `distinct` has room for n + 1. Returns their count, or -1 without
 * memory. */
MPIPS_CLONES static int64_t number_keys(const uint64_t *keys, int64_t n, uint64_t *distinct,
                                        int32_t *numbers) {
    key_index index = {.keys = distinct};
    uint32_t count = 0;
    int64_t most = n + n / 2 + 1;
    if (!index_allocate(&index, most < FIRST_SLOTS ? most : FIRST_SLOTS - 1, 0)) return -1;
    distinct[0] = 0;
    for (int64_t at = 0; at < n; at += NUMBERED_AT_ONCE) {
        int run = n - at < NUMBERED_AT_ONCE ? n - at : NUMBERED_AT_ONCE;
        /* Room for the rest at the present rate of new keys, which seldom rises. */
        int is_crowded = 3 * ((int64_t)count + run) > 2LL << index.bits;
        if (is_crowded && !index_rebuild(&index, (count + run) * n / at * 3 / 2, count)) {
            free(index.slots);
            return -1;
        }
        count = number_run(&index, count, keys + at, run, numbers + at);
    }
    free(index.slots);
    return count;
}

#endif
