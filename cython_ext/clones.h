/* Marks for hot loops. */
#ifndef MPIPS_CLONES_H
#define MPIPS_CLONES_H

#include <stdint.h> /* defines __GLIBC__ */

/* The loader picks the widest clone that the CPU runs. -DMPIPS_NO_CLONES builds the baseline. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(MPIPS_NO_CLONES)
#define MPIPS_CLONES __attribute__((target_clones("default", "avx2", "avx512f")))
#else
#define MPIPS_CLONES
#endif

/* Code that a clone calls is vectorized for it only when inlined. */
#define MPIPS_INLINE static inline __attribute__((always_inline))

#endif
