/* Counts the pushes of keys that have no row yet: count-min with conservative update.
 *
 * A key's four counters share a cache line, and the low bits that choose the line also choose the
 * segment, whose lock therefore guards it. Where rows go by age the counts fade too: they are halved
 * once a lifetime, and whenever as many rows as the quota have been evicted. Each line has a date,
 * and catches up when it is next used.
 *
 * Few tables need all the lines, so each segment keeps those in use in a hash table. That doubles
 * until every line has a place of its own. */
#ifndef MPIPS_SKETCH_H
#define MPIPS_SKETCH_H

#include "segment.h"

#define SKETCH_LINE 32
#define FIRST_LINES 8

/* A line's tag is the number of all lines plus its own, so it is never 0 and tells both. */
typedef struct {
    uint32_t tag, date;
} line_head;

typedef uint16_t line_t[SKETCH_LINE];

/* A line on its way to a checkpoint or to another shard. */
typedef struct {
    uint32_t tag;
    line_t counters;
} line_record;

#define HEADS(view, part) ((line_head *)AT((view)->arena, (part)->heads))
#define LINES(view, part) ((line_t *)AT((view)->arena, (part)->lines))

static inline uint32_t sketch_date(const stamps_t *stamps) {
    return (stamps->lifetime ? PEEK(&stamps->step) / stamps->lifetime : 0) + PEEK(&stamps->turnovers);
}

/* Returns the place of a line, or the empty one that it would take. */
MPIPS_INLINE uint32_t seek_line(const shard_view *view, const sketch_part *part, uint32_t tag) {
    const line_head *heads = HEADS(view, part);
    uint32_t at = tag / SEGMENTS & (part->room - 1);
    while (heads[at].tag && heads[at].tag != tag) at = (at + 1) & (part->room - 1);
    return at;
}

static void free_lines(const shard_view *view, sketch_part *part) {
    if (part->heads) arena_free(view->arena, part->heads, order_for(part->room * sizeof(line_head)));
    if (part->lines) arena_free(view->arena, part->lines, order_for(part->room * sizeof(line_t)));
    *part = (sketch_part){0};
}

static int double_lines(const shard_view *view, sketch_part *part) {
    sketch_part larger = {.room = part->room ? 2 * part->room : FIRST_LINES, .count = part->count};
    larger.heads = arena_allocate_zeros(view->arena, order_for(larger.room * sizeof(line_head)));
    larger.lines = arena_allocate(view->arena, order_for(larger.room * sizeof(line_t)));
    if (!larger.heads || !larger.lines) return free_lines(view, &larger), 0;
    for (uint32_t at = 0; at < part->room; at++) {
        line_head head = HEADS(view, part)[at];
        if (!head.tag) continue;
        uint32_t to = seek_line(view, &larger, head.tag);
        HEADS(view, &larger)[to] = head;
        memcpy(LINES(view, &larger)[to], LINES(view, part)[at], sizeof(line_t));
    }
    free_lines(view, part);
    *part = larger;
    return 1;
}

MPIPS_INLINE int reserve_lines(const shard_view *view, sketch_part *part, uint64_t more) {
    while (4 * (part->count + more) > 3 * part->room && part->room < view->shard->sketch_lines / SEGMENTS)
        if (!double_lines(view, part)) return 0;
    return 1;
}

MPIPS_INLINE uint16_t *faded_line(const shard_view *view, const sketch_part *part, uint32_t at,
                                  uint32_t today) {
    uint16_t *line = LINES(view, part)[at];
    uint32_t *date = &HEADS(view, part)[at].date, halvings = today - *date < 16 ? today - *date : 16;
    for (int k = 0; halvings && k < SKETCH_LINE; k++) line[k] >>= halvings;
    *date = today;
    return line;
}

/* Returns the line that the low bits of `mixed` choose; NULL if the arena is full. */
MPIPS_INLINE uint16_t *sketch_line(const shard_view *view, uint64_t mixed, uint32_t today) {
    sketch_part *part = &view->shard->sketch[mixed % SEGMENTS];
    if (!reserve_lines(view, part, 1)) return NULL;
    uint32_t all = view->shard->sketch_lines, tag = all | (mixed & (all - 1));
    uint32_t at = seek_line(view, part, tag);
    if (HEADS(view, part)[at].tag) return faded_line(view, part, at, today);
    HEADS(view, part)[at] = (line_head){tag, today};
    part->count++;
    return memset(LINES(view, part)[at], 0, sizeof(line_t));
}

MPIPS_INLINE void prefetch_line(const shard_view *view, uint64_t mixed) {
    const sketch_part *part = &view->shard->sketch[mixed % SEGMENTS];
    uint32_t home = part->room ? mixed / SEGMENTS & (part->room - 1) : 0;
    __builtin_prefetch(HEADS(view, part) + home);
    __builtin_prefetch(LINES(view, part) + home);
}

/* Returns the key's count, with this push; 0 if the arena is full. */
static uint32_t sketch_add(const shard_view *view, uint64_t mixed, uint32_t today) {
    uint16_t *line = sketch_line(view, mixed, today), *counters[4];
    if (!line) return 0;
    uint64_t choices = second_hash(mixed), least = UINT16_MAX;
    for (int k = 0; k < 4; k++) {
        counters[k] = line + 8 * k + (choices >> 3 * k & 7);
        if (*counters[k] < least) least = *counters[k];
    }
    least += least < UINT16_MAX;
    for (int k = 0; k < 4; k++)
        if (*counters[k] < least) *counters[k] = least;
    return least;
}

/* Writes up to `most` of the lines in use, as they are today, and returns how many. */
static uint64_t sketch_export(const shard_view *view, line_record *records, uint64_t most) {
    uint32_t today = sketch_date(&view->shard->stamps);
    uint64_t count = 0;
    for (int s = 0; s < SEGMENTS; s++) {
        const sketch_part *part = &view->shard->sketch[s];
        lock_take(&view->shard->segments[s].lock, 1);
        for (uint32_t at = 0; at < part->room && count < most; at++)
            if ((records[count].tag = HEADS(view, part)[at].tag))
                memcpy(records[count++].counters, faded_line(view, part, at, today), sizeof(line_t));
        lock_release(&view->shard->segments[s].lock, 1);
    }
    return count;
}

/* The low bits of a key choose its line, so a sketch of another size folds or repeats. */
static int raise_lines(const shard_view *view, const line_record *record, uint32_t today) {
    uint64_t own = view->shard->sketch_lines, theirs = 1u << (31 - __builtin_clz(record->tag | 1));
    for (uint64_t index = record->tag & (theirs - 1) & (own - 1); index < own; index += theirs) {
        uint16_t *line = sketch_line(view, index, today);
        if (!line) return 0;
        for (int k = 0; k < SKETCH_LINE; k++)
            line[k] = line[k] > record->counters[k] ? line[k] : record->counters[k];
    }
    return 1;
}

/* Raises the counters to those of an exported sketch. Returns 0 if the arena is full. */
static int sketch_merge(const shard_view *view, const line_record *records, uint64_t count) {
    shard_t *shard = view->shard;
    uint32_t today = sketch_date(&shard->stamps);
    int fits = 1;
    for (int s = 0; s < SEGMENTS; s++) lock_take(&shard->segments[s].lock, 1);
    /* The lines come in order of place, and would pile up in a table that still had to grow. */
    for (int s = 0; s < SEGMENTS && fits; s++) fits = reserve_lines(view, &shard->sketch[s], count / SEGMENTS);
    for (uint64_t i = 0; i < count && fits; i++) fits = raise_lines(view, records + i, today);
    for (int s = 0; s < SEGMENTS; s++) lock_release(&shard->segments[s].lock, 1);
    return fits;
}

static void sketch_clear(const shard_view *view) {
    for (int s = 0; s < SEGMENTS; s++) {
        lock_take(&view->shard->segments[s].lock, 1);
        free_lines(view, &view->shard->sketch[s]);
        lock_release(&view->shard->segments[s].lock, 1);
    }
}

#endif
