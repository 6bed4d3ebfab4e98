/* Reading, creating and writing the rows of a run of keys. Callers hold their segments' locks. */
#ifndef MPIPS_VISITS_H
#define MPIPS_VISITS_H

#include "ages.h"
#include "probing.h"
#include "sketch.h"

MPIPS_INLINE void start_row(const shard_view *view, const batch_t *batch, uint64_t mixed, char *row) {
    if (view->layout.half)
        initial_half_row(&view->layout, batch->lr, mixed, row, batch->wide);
    else
        initial_row(&view->layout, batch->lr, mixed, row, view->layout.row_bytes);
}

/* Gives a row to each key for which `locate` found an empty slot. */
static int create_missing(const shard_view *view, const batch_t *batch, const uint64_t *mixed, int n,
                          char **slots) {
    uint16_t missing[RUN];
    uint8_t is_empty[RUN + SPARE_MARKS];
    for (int i = 0; i < n; i++) is_empty[i] = !tag_at(slots[i]);
    int count = list_marked(is_empty, n, missing), moved = 0;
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
    } else if (batch->trail && copy.layout.rule == RULE_FTRL && batch->bytes == sizeof(float)) {
        step_ftrl_scalars(&view->layout, batch->lr, rows, given, n);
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

static int admit_run(const shard_view *view, batch_t *batch, const uint64_t *mixed,
                     const uint32_t *sources, int n, char *const *rows) {
    uint32_t today = sketch_date(&view->shard->stamps);
    for (int i = 0; i < n; i++) {
        if (i + ROWS_AHEAD < n && !rows[i + ROWS_AHEAD]) prefetch_line(view, mixed[i + ROWS_AHEAD]);
        uint32_t count = rows[i] ? UINT32_MAX : sketch_add(view, mixed[i], today);
        if (!count) return SHARD_FULL;
        batch->flags[sources[i]] = count >= batch->admit_after;
    }
    return SHARD_OK;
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
    case OP_ADMIT: return admit_run(view, batch, mixed, sources, n, found);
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

#endif
