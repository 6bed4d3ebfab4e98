/* What the ranks of a node share about a shard, besides its rows. */
#ifndef MPIPS_LEDGER_H
#define MPIPS_LEDGER_H

#include "arena.h"

/* One write in a journal. Its `size` bytes begin ENTRY_HEADER bytes after its start. */
typedef struct {
    uint64_t next;
    int64_t size, clock, writer, kind, count;
} entry_t;

#define ENTRY_HEADER 64
#define ENTRY(arena, offset) ((entry_t *)AT(arena, offset))

/* A list of entries, under the ledger's lock. `length` and `oldest` are also read without it, so
 * each goes from one true value to the next in a single store. */
typedef struct {
    uint64_t first, last;
    int64_t length, oldest;
} journal_t;

typedef struct {
    rw_lock lock;
    double lr;
    journal_t journals[2];
    int64_t pushes, held; /* all that have come, and those that wait to be summed */
    int64_t seen[]; /* for each worker, `pushes` at its last pull plus its own pushes since */
} ledger_t;

#define EMPTY_JOURNAL ((journal_t){.oldest = INT64_MAX})

static void journal_link(arena_t *arena, journal_t *journal, uint64_t offset) {
    entry_t *entry = ENTRY(arena, offset);
    entry->next = 0;
    *(journal->last ? &ENTRY(arena, journal->last)->next : &journal->first) = offset;
    journal->last = offset;
    PUBLISH(&journal->length, journal->length + 1);
    if (entry->clock < journal->oldest) PUBLISH(&journal->oldest, entry->clock);
}

/* Returns the new entry, or NULL if the arena is full. */
static entry_t *journal_append(arena_t *arena, journal_t *journal, int64_t clock, int64_t size) {
    uint64_t offset = arena_allocate(arena, order_for(ENTRY_HEADER + size));
    if (!offset) return NULL;
    *ENTRY(arena, offset) = (entry_t){.size = size, .clock = clock};
    journal_link(arena, journal, offset);
    return ENTRY(arena, offset);
}

/* Frees the entries whose clocks are below `end`. */
static void journal_drop(arena_t *arena, journal_t *journal, int64_t end) {
    journal_t kept = EMPTY_JOURNAL;
    for (uint64_t offset = journal->first, next; offset; offset = next) {
        const entry_t *entry = ENTRY(arena, offset);
        next = entry->next;
        if (entry->clock < end)
            arena_free(arena, offset, order_for(ENTRY_HEADER + entry->size));
        else
            journal_link(arena, &kept, offset);
    }
    journal->first = kept.first;
    journal->last = kept.last;
    PUBLISH(&journal->length, kept.length);
    PUBLISH(&journal->oldest, kept.oldest);
}

/* Returns the new ledger's offset, or 0 if the arena is full. */
static uint64_t ledger_create(arena_t *arena, int64_t workers, double lr) {
    uint64_t bytes = sizeof(ledger_t) + workers * sizeof(int64_t);
    uint64_t offset = arena_allocate_zeros(arena, order_for(bytes));
    if (!offset) return 0;
    ledger_t *ledger = (ledger_t *)AT(arena, offset);
    ledger->lr = lr;
    ledger->journals[0] = ledger->journals[1] = EMPTY_JOURNAL;
    return offset;
}

/* The rest needs no lock. */

static inline double ledger_lr(const ledger_t *ledger) {
    double lr;
    __atomic_load(&ledger->lr, &lr, __ATOMIC_RELAXED);
    return lr;
}

static inline void ledger_set_lr(ledger_t *ledger, double lr) {
    __atomic_store(&ledger->lr, &lr, __ATOMIC_RELAXED);
}

/* Returns the shard's version: how many pushes a pull now holds. */
static inline int64_t ledger_note_pull(ledger_t *ledger, int64_t worker) {
    int64_t version = PEEK(&ledger->pushes) - PEEK(&ledger->held);
    __atomic_store_n(&ledger->seen[worker], version, __ATOMIC_RELAXED);
    return version;
}

/* Counts `pushes`, and returns how many earlier ones came after `version`. If that is negative, it
 * returns how many other workers made since this one last pulled. */
static inline int64_t ledger_note_push(ledger_t *ledger, int64_t worker, int64_t pushes,
                                       int64_t version) {
    int64_t earlier = __atomic_fetch_add(&ledger->pushes, pushes, __ATOMIC_RELAXED);
    int64_t seen = __atomic_fetch_add(&ledger->seen[worker], pushes, __ATOMIC_RELAXED);
    if (version >= 0) seen = version;
    return earlier > seen ? earlier - seen : 0;
}

#endif
