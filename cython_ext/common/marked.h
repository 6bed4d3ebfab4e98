/* Listing the items that a pass has marked.
 *
 * One loop that loads an item and appends it if need be is several times slower when the loads miss
 * the cache: many processors let no load pass a store whose address is still unknown. */
#ifndef MPIPS_MARKED_H
#define MPIPS_MARKED_H

#include <string.h>

#include "clones.h"

#define SPARE_MARKS 64 /* the room that `marks` needs past the last */

/* Writes the places of the marks that are 1 and not 0, in order, and returns how many there are. */
MPIPS_INLINE int list_marked(uint8_t *marks, int n, uint16_t *places) {
    int count = 0;
    memset(marks + n, 0, SPARE_MARKS);
    for (int first = 0; first < n; first += 64) {
        uint64_t bits = 0;
        for (int i = 0; i < 64; i += 8) {
            uint64_t eight;
            memcpy(&eight, marks + first + i, 8);
#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
            eight = __builtin_bswap64(eight);
#endif
            bits |= eight * 0x0102040810204080ULL >> 56 << i;
        }
        for (; bits; bits &= bits - 1) places[count++] = first + __builtin_ctzll(bits);
    }
    return count;
}

/* Keeps the marked ones of `n` items, and returns how many they are. */
MPIPS_INLINE int keep_marked(const uint8_t *marks, int n, uint16_t *items) {
    int kept = 0;
    for (int i = 0; i < n; i++) items[kept] = items[i], kept += marks[i];
    return kept;
}

#endif
