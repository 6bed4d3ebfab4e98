/* Finding a byte among many at once, with no branch for each find. */
#ifndef MPIPS_BYTE_MASK_H
#define MPIPS_BYTE_MASK_H

#include <stddef.h>
#include <stdint.h>

#include "clones.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

/* Sets bit i if p[i] is `byte`, for i below both `size` and 64. Bytes up to `end` may be loaded. */
MPIPS_INLINE uint64_t byte_mask(const uint8_t *p, ptrdiff_t size, const uint8_t *end, uint8_t byte) {
    uint64_t mask = 0;
#ifdef __SSE2__
    if (end - p >= 64) {
        for (int i = 0; i < 64; i += 16) {
            __m128i text = _mm_loadu_si128((const __m128i *)(p + i));
            mask |= (uint64_t)_mm_movemask_epi8(_mm_cmpeq_epi8(text, _mm_set1_epi8(byte))) << i;
        }
        return size < 64 ? mask & ((1ULL << size) - 1) : mask;
    }
#endif
    for (int i = 0; i < size && i < 64; i++) mask |= (uint64_t)(p[i] == byte) << i;
    return mask;
}

MPIPS_AVX2_CLONE static int any_return_or_high_byte(const uint8_t *text, ptrdiff_t size) {
    uint8_t found = 0;
    for (ptrdiff_t i = 0; i < size; i++) found |= text[i] | (uint8_t)-(text[i] == '\r');
    return found >> 7;
}

#endif
