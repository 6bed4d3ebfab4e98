/* A float as its bits, and back. */
#ifndef MPIPS_FLOAT_BITS_H
#define MPIPS_FLOAT_BITS_H

#include <stdint.h>
#include <string.h>

#include "clones.h"

MPIPS_INLINE uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

MPIPS_INLINE float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

#endif
