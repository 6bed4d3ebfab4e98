/* What is asked of a shard in one call. */
#ifndef MPIPS_BATCH_H
#define MPIPS_BATCH_H

#include "segment.h"

/* From OP_STEP on they create rows. OP_WRITE takes values and state, and OP_LOAD records. */
enum { OP_PULL, OP_CONTAINS, OP_ADMIT, OP_DELETE, OP_TOUCH, OP_STEP, OP_PUT, OP_WRITE, OP_LOAD };
enum { SHARD_OK, SHARD_FULL, SHARD_OVERFLOW, SHARD_NO_SCRATCH };

/* What a pull leaves for a push of the same keys: their order by segment, and their slots. */
typedef struct {
    uint64_t resizes; /* the shard's, before the pull */
    uint64_t *mixed;
    char **slots;
    uint32_t *sources, *ends; /* SEGMENTS ends for each SORTED_AT_ONCE keys */
} trail_t;

typedef struct {
    int op;
    int64_t first, n;
    const uint64_t *keys;
    /* Key i goes with row sources[i] of `values`, continued by `sums`; NULL means row i. */
    const uint32_t *sources;
    char *values, *sums;
    int64_t value_rows, bytes;
    double lr;
    const char *fill;  /* pull: the row that a missing key gives; NULL for its initial value */
    uint8_t *flags;    /* pull, contains: whether each row was stored; admit: whether it may be */
    uint32_t admit_after;
    uint64_t horizon;  /* rows stamped earlier count as missing */
    uint64_t *stamps;  /* pull: the stamp of each row, or 0 */
    trail_t *trail;    /* a pull lays it, and a step follows it */
    uint64_t failed_key;
    /* For the batch's own use. */
    uint64_t stamp, missing;
    char *wide;
} batch_t;

#define RUN 1024       /* keys located before their rows are visited */
#define INLINE_RUN 256 /* for rows that sit in their slots, which are then still in the cache */

#define SEGMENT_OF(view, mixed) (&(view)->shard->segments[(mixed) % SEGMENTS])

#endif
