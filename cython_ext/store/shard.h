/* Batches of keys against a shard. A batch is sorted by segment, so each lock is taken once. */
#ifndef MPIPS_SHARD_H
#define MPIPS_SHARD_H

#include <stdlib.h>

#include "ages.h"
#include "sketch.h"
#include "walks.h"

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

#define SORTED_AT_ONCE 16384
#define RUN 1024        /* keys located before their rows are visited */
#define LOCKED_KEYS 800 /* segments are locked together until they hold this many keys */
#define FEW_SEARCHING 8 /* too few keys for another round of probes */

#define SEGMENT_OF(view, mixed) (&(view)->shard->segments[(mixed) % SEGMENTS])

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
    return !sketch_bytes || sketch_create(&view, sketch_bytes) ? offset : 0;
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

/* Finds each key's slot, or an empty one. All keys take their first probe, then those still
 * searching their second, and so on. No branch then depends on a slot, so the cache misses of a
 * round overlap, and only lines that are needed are fetched. */
static void locate(const shard_view *shared, const uint64_t *mixed, int n, char **slots) {
    const shard_view view = *shared; /* a copy, which stores through `slots` cannot change */
    const char *page_ends[RUN];
    uint16_t searching[RUN];
    for (int i = 0; i < n; i++) {
        const segment_t *segment = SEGMENT_OF(&view, mixed[i]);
        probe_t home = home_of(&view, segment, hash_of(&view, mixed[i] | 1));
        prefetch_far(slots[i] = home.slot);
        prefetch_far(home.slot + view.slot_bytes - 1);
        page_ends[i] = home.slot + (segment->slots_per_page - home.index) * view.slot_bytes;
        searching[i] = i;
    }
    int count = n;
    for (int kept; count > FEW_SEARCHING; count = kept) {
        kept = 0;
        for (int k = 0; k < count; k++) {
            int i = searching[k];
            uint64_t met = tag_at(slots[i]), goes_on = (met != (mixed[i] | 1)) & (met != 0);
            char *slot = slots[i] + (view.slot_bytes & -goes_on);
            if (__builtin_expect(slot == page_ends[i], 0))
                slot = find(&view, SEGMENT_OF(&view, mixed[i]), mixed[i] | 1).slot;
            prefetch_far(slot + view.slot_bytes - 1);
            slots[i] = slot;
            searching[kept] = i;
            kept += goes_on;
        }
    }
    while (count--) {
        int i = searching[count];
        slots[i] = find(&view, SEGMENT_OF(&view, mixed[i]), mixed[i] | 1).slot;
    }
}

/* As `locate`, for keys on a trail. Only those that are no longer in their slots are searched for. */
static void locate_on_trail(const shard_view *view, const batch_t *batch, const uint64_t *mixed, int n,
                            char **slots) {
    const trail_t *trail = batch->trail;
    char **earlier = trail->slots + (mixed - trail->mixed), *found[RUN];
    if (batch->op == OP_PULL || trail->resizes != PEEK(&view->shard->resizes)) {
        locate(view, mixed, n, slots);
        if (batch->op == OP_PULL) memcpy(earlier, slots, n * sizeof *slots);
        return;
    }
    uint64_t lost[RUN];
    uint16_t places[RUN];
    int count = 0;
    for (int i = 0; i < n; i++) prefetch_far(slots[i] = earlier[i]);
    for (int i = 0; i < n; i++) {
        lost[count] = mixed[i], places[count] = i;
        count += tag_at(slots[i]) != (mixed[i] | 1);
    }
    if (count) locate(view, lost, count, found);
    while (count--) slots[places[count]] = found[count];
}

MPIPS_INLINE void start_row(const shard_view *view, const batch_t *batch, uint64_t mixed, char *row) {
    if (view->layout.half)
        initial_half_row(&view->layout, batch->lr, mixed, row, batch->wide);
    else
        initial_row(&view->layout, batch->lr, mixed, row, view->layout.row_bytes);
}

/* Gives a row to each key for which `locate` found an empty slot. */
static int create_missing(const shard_view *view, const batch_t *batch, const uint64_t *mixed, int n,
                          char **slots) {
    uint16_t missing[RUN + 1];
    int count = 0, moved = 0;
    for (int i = 0; i < n; i++) missing[count] = i, count += !tag_at(slots[i]);
    for (int k = 0; k < count; k++) {
        int i = missing[k];
        segment_t *segment = SEGMENT_OF(view, mixed[i]);
        if (wants_growth(segment)) {
            if (!grow(view, segment)) return 0;
            moved = 1;
        }
        /* The slot will do if it is still empty, unless the way there has to be measured. */
        uint64_t way = slots[i] - home_of(view, segment, hash_of(view, mixed[i] | 1)).slot;
        if (moved || way > FAR_FROM_HOME * view->slot_bytes || tag_at(slots[i]))
            slots[i] = find_room(view, segment, mixed[i] | 1);
        if (tag_at(slots[i])) continue; /* a repeat of a key just created */
        char *row = occupy(view, segment, slots[i], mixed[i] | 1);
        if (!row) return 0;
        if (batch->op != OP_LOAD) start_row(view, batch, mixed[i], row);
        if (view->stamp_use) set_stamp(view, slots[i], batch->stamp);
    }
    if (moved) locate(view, mixed, n, slots);
    return 1;
}

MPIPS_INLINE void copy_out_each(const shard_view *view, const batch_t *batch, const uint64_t *mixed,
                                const uint32_t *sources, int n, char *const *rows, int64_t bytes,
                                int half) {
    char *values = batch->values;
    int64_t stored = half && bytes == view->layout.value_bytes ? bytes / 2 : bytes;
    for (int i = 0; i < n; i++) {
        if (bytes > 8 && i + ROWS_AHEAD < n) {
            if (rows[i + ROWS_AHEAD]) prefetch_bytes(rows[i + ROWS_AHEAD], stored);
            prefetch_bytes(values + sources[i + ROWS_AHEAD] * bytes, bytes);
        }
        char *out = values + sources[i] * bytes;
        if (half && rows[i])
            unpack_row(&view->layout, out, rows[i], bytes);
        else if (rows[i] || batch->fill)
            copy_bytes(out, rows[i] ? rows[i] : batch->fill, bytes);
        else
            initial_row(&view->layout, batch->lr, mixed[i], out, bytes);
    }
}

MPIPS_CLONES static void copy_out(const shard_view *view, const batch_t *batch,
                                  const uint64_t *mixed, const uint32_t *sources, int n,
                                  char *const *rows) {
    switch (view->layout.half ? 0 : batch->bytes) {
    case 0: copy_out_each(view, batch, mixed, sources, n, rows, batch->bytes, 1); break;
    case 4: copy_out_each(view, batch, mixed, sources, n, rows, 4, 0); break;
    case 8: copy_out_each(view, batch, mixed, sources, n, rows, 8, 0); break;
    default: copy_out_each(view, batch, mixed, sources, n, rows, batch->bytes, 0);
    }
    if (batch->flags)
        for (int i = 0; i < n; i++) batch->flags[sources[i]] = rows[i] != NULL;
}

/* Leaves the rows that are alive, in place of their slots. */
static void rows_alive(const shard_view *shared, const batch_t *batch, const uint32_t *sources, int n,
                       char **slots) {
    /* Copies, as in `locate`, so that the loops need not read them again for each key. */
    const shard_view view = *shared;
    const uint64_t horizon = batch->horizon;
    for (int i = 0; batch->stamps && i < n; i++) batch->stamps[sources[i]] = stamp_at(&view, slots[i]);
    for (int i = 0; i < n; i++)
        slots[i] = holds_row(&view, slots[i], horizon) ? row_of(&view, slots[i]) : NULL;
}

/* Stamps the rows that a write will find, so that making room for the others spares them. */
static void touch_rows(const shard_view *view, batch_t *batch, int n, char *const *slots) {
    for (int i = 0; i < n; i++)
        if (holds_row(view, slots[i], batch->horizon))
            set_stamp(view, slots[i], batch->stamp);
        else
            batch->missing++;
}

/* A row that has expired starts again. */
static void stamp_rows(const shard_view *view, const batch_t *batch, const uint64_t *mixed,
                       const char *const *given, int n, char *const *slots) {
    stamps_t *stamps = &view->shard->stamps;
    int keeps_stamps = batch->op == OP_LOAD && view->stamp_use == STAMPS_FOR_AGES;
    for (int i = 0; i < n; i++) {
        uint64_t before = stamp_at(view, slots[i]), stamp = batch->stamp;
        if (keeps_stamps) {
            raise_to(&stamps->now, stamp = tag_at(given[i] + view->row_bytes));
        } else if (before < batch->horizon) {
            start_row(view, batch, mixed[i], row_of(view, slots[i]));
            ADD_TO(&stamps->expired, 1);
        } else if (before > stamp) {
            stamp = before;
        }
        set_stamp(view, slots[i], stamp);
    }
}

/* Returns the index of a row that overflowed and so stays as it was, or -1. */
MPIPS_CLONES static int64_t write_half_rows(const shard_view *view, const batch_t *batch,
                                            const uint64_t *mixed, const char *const *given, int n,
                                            char *const *rows) {
    const layout_t *layout = &view->layout;
    int64_t overflowed = -1;
    for (int i = 0; i < n; i++) {
        if (i + ROWS_AHEAD < n) {
            prefetch_bytes(rows[i + ROWS_AHEAD], view->row_bytes);
            prefetch_bytes(given[i + ROWS_AHEAD], batch->bytes);
        }
        if (batch->op == OP_STEP) {
            unpack_row(layout, batch->wide, rows[i], layout->row_bytes);
            step_rows(layout, batch->lr, &batch->wide, given + i, 1);
        } else {
            copy_bytes(batch->wide, given[i], batch->bytes);
            if (batch->op == OP_PUT) reset_state(layout, batch->lr, batch->wide);
        }
        if (!pack_row(layout, mixed[i], rows[i], batch->wide)) overflowed = i;
    }
    return overflowed;
}

static int write_run(const shard_view *view, batch_t *batch, const uint64_t *mixed,
                     const uint32_t *sources, int n, char **slots) {
    const char *given[RUN];
    if (!create_missing(view, batch, mixed, n, slots)) return SHARD_FULL;
    for (int i = 0; i < n; i++)
        given[i] = sources[i] < batch->value_rows
                       ? batch->values + sources[i] * batch->bytes
                       : batch->sums + (sources[i] - batch->value_rows) * batch->bytes;
    if (view->stamp_use) stamp_rows(view, batch, mixed, given, n, slots);
    char **rows = slots;
    const shard_view copy = *view; /* as in `locate` */
    for (int i = 0; i < n; i++) rows[i] = row_of(&copy, slots[i]);
    int64_t overflowed = -1, bytes = batch->op == OP_LOAD ? view->row_bytes : batch->bytes;
    if (view->layout.half && batch->op != OP_LOAD) {
        overflowed = write_half_rows(view, batch, mixed, given, n, rows);
    } else if (batch->op == OP_STEP) {
        overflowed = step_rows(&view->layout, batch->lr, rows, given, n);
    } else {
        for (int i = 0; i < n; i++) {
            if (i + ROWS_AHEAD < n) prefetch_bytes(given[i + ROWS_AHEAD], bytes);
            copy_bytes(rows[i], given[i], bytes);
            if (batch->op == OP_PUT) reset_state(&view->layout, batch->lr, rows[i]);
        }
    }
    if (overflowed < 0) return SHARD_OK;
    batch->failed_key = unmix_key(mixed[overflowed]);
    return SHARD_OVERFLOW;
}

static int visit_run(const shard_view *view, batch_t *batch, const uint64_t *mixed,
                     const uint32_t *sources, int n) {
    char *found[RUN];
    if (batch->trail)
        locate_on_trail(view, batch, mixed, n, found);
    else
        locate(view, mixed, n, found);
    if (batch->op >= OP_STEP) return write_run(view, batch, mixed, sources, n, found);
    if (batch->op == OP_TOUCH) return touch_rows(view, batch, n, found), SHARD_OK;
    rows_alive(view, batch, sources, n, found);
    switch (batch->op) {
    case OP_PULL: copy_out(view, batch, mixed, sources, n, found); break;
    case OP_CONTAINS:
        for (int i = 0; i < n; i++) batch->flags[sources[i]] = found[i] != NULL;
        break;
    case OP_ADMIT: {
        uint32_t today = sketch_date(&view->shard->stamps);
        for (int i = 0; i < n; i++)
            batch->flags[sources[i]] = found[i] || sketch_add(view, mixed[i], today) >= batch->admit_after;
        break;
    }
    case OP_DELETE:
        for (int i = 0; i < n; i++) {
            if (!found[i]) continue;
            segment_t *segment = SEGMENT_OF(view, mixed[i]);
            erase(view, segment, mixed[i] | 1);
            shrink_if_sparse(view, segment);
        }
    }
    return SHARD_OK;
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
    visit_run(view, batch, mixed, sources, batch->n);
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
        for (uint32_t at = begin; at < end && status == SHARD_OK; at += RUN)
            status = visit_run(view, batch, mixed + at, sources + at, end - at < RUN ? end - at : RUN);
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
    for (int64_t i = 0; i < n; i++) next[(unsorted[i] = mix_key(keys[i])) % SEGMENTS]++;
    for (uint32_t s = 0, total = 0; s < SEGMENTS; s++) {
        uint32_t count = next[s];
        next[s] = total;
        total += count;
    }
    for (int64_t i = 0; i < n; i++) {
        uint32_t at = next[unsorted[i] % SEGMENTS]++;
        mixed[at] = unsorted[i];
        sources[at] = given ? given[first + i] : first + i;
    }
    memcpy(ends, next, sizeof next);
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
