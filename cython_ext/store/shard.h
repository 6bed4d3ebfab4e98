/* Batches of keys against a shard. A batch is sorted by segment, so each lock is taken once. */
#ifndef MPIPS_SHARD_H
#define MPIPS_SHARD_H

#include <stdlib.h>

#include "visits.h"
#include "walks.h"

#define SORTED_AT_ONCE 16384
#define LOCKED_KEYS 800 /* segments are locked together until they hold this many keys */

static void view_open(shard_view *view, arena_t *arena, uint64_t offset, const layout_t *layout) {
    *view = (shard_view){arena, (shard_t *)AT(arena, offset), *layout};
    view->salt = view->shard->salt;
    view->stamp_use = view->shard->stamps.use;
    view->row_bytes = stored_row_bytes(layout);
    view->rows_inline = view->row_bytes <= LONGEST_INLINE_ROW;
    view->slot_bytes = TAG_BYTES + (view->rows_inline ? view->row_bytes : 8);
    if (view->stamp_use) view->slot_bytes += STAMP_BYTES;
}

/* Returns the new shard's offset, or 0 if the arena is full. */
static uint64_t shard_create(arena_t *arena, const layout_t *layout, uint64_t salt,
                             uint64_t sketch_bytes, int stamp_use) {
    uint64_t offset = arena_allocate_zeros(arena, order_for(sizeof(shard_t)));
    if (!offset) return 0;
    shard_view view;
    ((shard_t *)AT(arena, offset))->salt = salt | 1;
    ((shard_t *)AT(arena, offset))->stamps.use = stamp_use;
    view_open(&view, arena, offset, layout);
    row_pool_format(&view.shard->pool, view.row_bytes);
    for (int s = 0; s < SEGMENTS; s++)
        if (!resize(&view, &view.shard->segments[s], 0)) return 0;
    view.shard->sketch_lines = sketch_bytes / sizeof(line_t);
    return offset;
}

/* Grows the segments before `keys` keys come, so that few rows have to move. It takes the same steps
 * as their coming would, for a little under their share, and so needs no more memory than that.
 * A full arena is left for their write to report. */
static void shard_expect(const shard_view *view, uint64_t keys) {
    uint64_t share = keys / SEGMENTS - keys / SEGMENTS / 32;
    join_writers(&view->shard->turn);
    for (int s = 0; s < SEGMENTS; s++) {
        segment_t *segment = &view->shard->segments[s];
        lock_take(&segment->lock, 1);
        while (segment->limit < share && resize(view, segment, segment->limit + 1)) continue;
        lock_release(&segment->lock, 1);
    }
    leave_turn(&view->shard->turn, 1);
}

static int visit_runs(const shard_view *view, batch_t *batch, const uint64_t *mixed,
                      const uint32_t *sources, int n) {
    int status = SHARD_OK, run = view->rows_inline ? INLINE_RUN : RUN;
    for (int at = 0; at < n && status == SHARD_OK; at += run)
        status = visit_run(view, batch, mixed + at, sources + at, n - at < run ? n - at : run);
    return status;
}

static inline int only_reads(const batch_t *batch) {
    return batch->op == OP_PULL || batch->op == OP_CONTAINS;
}

/* A few keys would spend longer on their segments' locks than on their rows. Returns 0, and does
 * nothing, if the shard has a writer. */
static int read_without_locks(const shard_view *view, batch_t *batch) {
    uint64_t mixed[LOCKED_KEYS];
    uint32_t sources[LOCKED_KEYS];
    if (!join_readers(&view->shard->turn)) return 0;
    for (int64_t i = 0, at = batch->first; i < batch->n; i++, at++) {
        mixed[i] = mix_key(batch->keys[at]);
        sources[i] = batch->sources ? batch->sources[at] : at;
    }
    visit_runs(view, batch, mixed, sources, batch->n);
    leave_turn(&view->shard->turn, 0);
    return 1;
}

/* Visits keys that are sorted by segment; segment s ends at ends[s]. Locks are taken in rising
 * order, so batches cannot deadlock. */
static int visit_sorted(const shard_view *view, batch_t *batch, const uint64_t *mixed,
                        const uint32_t *sources, const uint32_t *ends) {
    int writing = !only_reads(batch), status = SHARD_OK;
    if (writing) join_writers(&view->shard->turn);
    for (uint32_t s = 0, begin = 0, end = 0; s < SEGMENTS && status == SHARD_OK; begin = end) {
        rw_lock *held[SEGMENTS];
        int locks = 0;
        for (; s < SEGMENTS && end - begin < LOCKED_KEYS; end = ends[s++]) {
            held[locks] = &view->shard->segments[s].lock;
            locks += ends[s] > end;
        }
        for (int k = 0; k < locks; k++) lock_take(held[k], writing);
        status = visit_runs(view, batch, mixed + begin, sources + begin, end - begin);
        for (int k = 0; k < locks; k++) lock_release(held[k], writing);
    }
    if (writing) leave_turn(&view->shard->turn, 1);
    return status;
}

/* Sorts `n` keys of a batch by segment. It is stable, so repeats are visited in the caller's order. */
static void sort_by_segment(const batch_t *batch, int64_t first, int64_t n, uint64_t *restrict unsorted,
                            uint64_t *restrict mixed, uint32_t *restrict sources, uint32_t *ends) {
    const uint64_t *keys = batch->keys + first;
    const uint32_t *given = batch->sources;
    uint32_t next[SEGMENTS] = {0};
    uint16_t places[SORTED_AT_ONCE], order[SORTED_AT_ONCE];
    for (int64_t i = 0; i < n; i++) unsorted[i] = mix_key(keys[i]);
    for (int64_t i = 0; i < n; i++) places[i] = next[unsorted[i] % SEGMENTS]++;
    for (uint32_t s = 0, total = 0; s < SEGMENTS; s++) {
        uint32_t count = next[s];
        next[s] = total;
        ends[s] = total += count;
    }
    /* Scattered stores that miss the cache wait for each other, and scattered loads do not. */
    for (int64_t i = 0; i < n; i++) order[next[unsorted[i] % SEGMENTS] + places[i]] = i;
    for (int64_t at = 0; at < n; at++) {
        mixed[at] = unsorted[order[at]];
        sources[at] = given ? given[first + order[at]] : first + order[at];
    }
}

static int visit_batch(const shard_view *view, batch_t *batch) {
    int64_t most = batch->n < SORTED_AT_ONCE ? batch->n : SORTED_AT_ONCE, end = batch->first + batch->n;
    int64_t wide_bytes = view->layout.half ? view->layout.row_bytes : 1;
    uint64_t *unsorted = malloc(most * (2 * sizeof(uint64_t) + sizeof(uint32_t)) + wide_bytes);
    if (!unsorted) return SHARD_NO_SCRATCH;
    uint64_t *mixed = unsorted + most;
    uint32_t *sources = (uint32_t *)(mixed + most), own_ends[SEGMENTS], *ends = own_ends;
    batch->wide = (char *)(sources + most);
    const trail_t *trail = batch->trail;
    int status = SHARD_OK;
    for (int64_t first = batch->first; first < end && status == SHARD_OK; first += most) {
        int64_t n = end - first < most ? end - first : most;
        if (trail) {
            mixed = trail->mixed + first, sources = trail->sources + first;
            ends = trail->ends + first / most * SEGMENTS;
        }
        if (!trail || batch->op == OP_PULL) sort_by_segment(batch, first, n, unsorted, mixed, sources, ends);
        status = visit_sorted(view, batch, mixed, sources, ends);
    }
    free(unsorted);
    return status;
}

/* As `visit_batch`, for a write of at most the quota, once its new rows are sure to fit. */
static int write_within_quota(const shard_view *view, batch_t *batch) {
    stamps_t *stamps = &view->shard->stamps;
    lock_take(&stamps->room, 0);
    /* Another writer's rows are counted before it gives up its reservation, so none is missed. */
    uint64_t reserved = ADD_TO(&stamps->reserved, batch->n);
    int fits = reserved + shard_count(view) <= stamps->quota, status = SHARD_OK;
    if (fits) batch->stamp = next_stamp(stamps), status = visit_batch(view, batch);
    ADD_TO(&stamps->reserved, -batch->n);
    lock_release(&stamps->room, 0);
    if (fits) return status;

    lock_take(&stamps->room, 1);
    batch->stamp = next_stamp(stamps);
    batch_t touch = *batch;
    touch.op = OP_TOUCH;
    status = visit_batch(view, &touch);
    uint64_t most = stamps->quota - touch.missing;
    if (status == SHARD_OK && !evict_down_to(view, most, spare_rows(stamps->quota), batch->stamp))
        status = SHARD_NO_SCRATCH;
    if (status == SHARD_OK) status = visit_batch(view, batch);
    lock_release(&stamps->room, 1);
    return status;
}

static int shard_visit(const shard_view *view, batch_t *batch) {
    stamps_t *stamps = &view->shard->stamps;
    if (only_reads(batch) && batch->n <= LOCKED_KEYS && read_without_locks(view, batch)) return SHARD_OK;
    if (!view->stamp_use || batch->op < OP_STEP) return visit_batch(view, batch);
    if (batch->op == OP_LOAD) {
        /* Loaded rows may be older than the last save, and than the last sweep's horizon. */
        PUBLISH(&stamps->tracking, 0);
        PUBLISH(&stamps->swept, 0);
    }
    if (batch->op == OP_LOAD || !stamps->quota) {
        batch->stamp = next_stamp(stamps);
        return visit_batch(view, batch);
    }
    int status = SHARD_OK;
    for (int64_t left = batch->n; left && status == SHARD_OK; batch->first += batch->n) {
        left -= batch->n = (uint64_t)left < stamps->quota ? left : (int64_t)stamps->quota;
        status = write_within_quota(view, batch);
    }
    return status;
}

#endif
