/* Threads that answer batches in a loop hold the GIL for some tens of microseconds in between.
 * Python puts one that finds it taken to sleep, and waking it takes longer than that. So a thread
 * first waits awake for another that has only just taken it. This is a hint, and locks nothing. */
#ifndef MPIPS_GIL_TURNS_H
#define MPIPS_GIL_TURNS_H

#include <stdint.h>
#include <time.h>

#define TURN_NANOSECONDS 100000

static int64_t turn_end;

/* Call it right after releasing the GIL. */
static inline void end_turn(void) { __atomic_store_n(&turn_end, 0, __ATOMIC_RELAXED); }

/* Call it right before taking the GIL back. It waits for one turn at most. */
static inline void begin_turn(void) {
    int64_t awaited = __atomic_load_n(&turn_end, __ATOMIC_RELAXED), now;
    do {
        struct timespec time;
        clock_gettime(CLOCK_MONOTONIC, &time);
        now = time.tv_sec * 1000000000LL + time.tv_nsec;
    } while (now < awaited && awaited == __atomic_load_n(&turn_end, __ATOMIC_RELAXED));
    __atomic_store_n(&turn_end, now + TURN_NANOSECONDS, __ATOMIC_RELAXED);
}

#endif
