/* Conversions between float32 and float16, in whole-number steps that any CPU vectorizes.
 * None meets a subnormal float32, which would be slow, nor an infinity, which no table stores. */
#ifndef MPIPS_FLOAT16_H
#define MPIPS_FLOAT16_H

#include <string.h>

#include "float_bits.h"

#define DROPPED_BITS 13
#define EXPONENT_SHIFT ((127u - 15) << 23)
#define LEAST_NORMAL_BITS (113u << 23) /* of 2^-14 */
#define GREATEST_BITS 0x477fe000u /* of 65504 */

MPIPS_INLINE float widened(uint16_t half) {
    uint32_t size = (half & 0x7fffu) << DROPPED_BITS, tiny = -(size < 1u << 23);
    float value = float_of(size + EXPONENT_SHIFT + (tiny & 1u << 23));
    return float_of(bits_of(value - float_of(tiny & LEAST_NORMAL_BITS)) | (half & 0x8000u) << 16);
}

/* Adds `nudge`, which is below 2^DROPPED_BITS, to the bits that are then cut off. */
MPIPS_INLINE uint16_t narrowed(float value, uint32_t nudge) {
    uint32_t bits = bits_of(value), size = bits & 0x7fffffffu, tiny = -(size < LEAST_NORMAL_BITS);
    size = bits_of(float_of(size) + float_of(tiny & LEAST_NORMAL_BITS));
    return (size - EXPONENT_SHIFT - (tiny & 1u << 23) + nudge) >> DROPPED_BITS | (bits >> 16 & 0x8000);
}

MPIPS_INLINE float nearest_float16(float value) {
    return widened(narrowed(value, 1u << (DROPPED_BITS - 1)));
}

MPIPS_INLINE void widen(float *restrict to, const uint16_t *restrict from, int64_t n) {
    for (int64_t j = 0; j < n; j++) to[j] = widened(from[j]);
}

/* Rounds up or down at random, so that small steps add up on average. Returns 0, and changes
 * nothing, if a value is too large. */
MPIPS_INLINE int narrow(uint16_t *restrict to, const float *restrict from, int64_t n, uint32_t seed) {
    uint32_t too_large = 0;
    for (int64_t j = 0; j < n; j++) too_large |= GREATEST_BITS - (bits_of(from[j]) & 0x7fffffffu);
    if (too_large >> 31) return 0;
    for (int64_t j = 0; j < n; j++, seed += 0x9e3779b9u) {
        uint32_t noise = (seed ^ seed >> 16) * 0x85ebca6bu;
        to[j] = narrowed(from[j], (noise ^ noise >> 13) * 0xc2b2ae35u >> (32 - DROPPED_BITS));
    }
    return 1;
}

#endif
