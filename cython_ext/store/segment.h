/* One of a shard's hash tables: linear probing over pages from the arena. Callers hold its lock.
 *
 * The low bits of a mixed key choose the segment, so a slot need not keep them: its tag is the
 * mixed key with the lowest bit set, and zero marks an empty slot without reserving any key.
 *
 * Slots are in the order of their hashes at every size, which lets a scan go on while the segment
 * changes. But keys that come or go in the order of a scan then crowd one part of the slots, however
 * few they are. So a segment also grows when its probes get long, and does not shrink if they would. */
#ifndef MPIPS_SEGMENT_H
#define MPIPS_SEGMENT_H

#include <stdlib.h>

#include "half_rows.h"
#include "row_pool.h"

#define SEGMENTS 64
#define LONGEST_INLINE_ROW 40
#define TAG_BYTES 8
#define STAMP_BYTES 8
/* Percent of slots in use before and after growing; the second bounds the bytes a key. */
#define FULLEST 72
#define AFTER_GROWTH 52
/* Keys that are spread evenly hardly ever land this many slots from their home. */
#define FAR_FROM_HOME 128

typedef struct {
    rw_lock lock;
    uint32_t page_order;
    uint64_t pages, slots_per_page, directory, count, limit;
    uint64_t shrink_below; /* a count of keys */
    int64_t spare_probes;  /* how many more may go far from home before the segment grows */
} __attribute__((aligned(64))) segment_t;

/* The keys that a segment has lost since the last save. Its lock guards them. */
typedef struct {
    uint64_t block, count, room;
} gone_t;

/* A segment's lines of the admission sketch. Its lock guards them. */
typedef struct {
    uint64_t heads, lines;
    uint32_t count, room;
} sketch_part;

/* A stamp says when a row was last written: the step, and below STEP_SHIFT a count of batches.
 * Stamps only rise, so they tell both how old a row is and whether a save has seen it. */
#define STEP_SHIFT 24
enum { NO_STAMPS, STAMPS_FOR_SAVES, STAMPS_FOR_AGES };

typedef struct {
    int use;
    uint64_t now, step; /* the highest so far */
    /* Set while nobody else uses the shard. */
    uint64_t earlier_steps, lifetime, quota; /* the last two are 0 for no limit */
    uint64_t saved;                          /* `now` at the last save */
    int tracking;                            /* whether `gone` is all that went since then */
    gone_t gone[SEGMENTS];
    /* Writers share this lock while their new rows are sure to fit, and evict under it alone. */
    rw_lock room;
    uint64_t reserved, swept, evicted, expired;
    uint64_t turnover, turnovers; /* rows evicted since a whole quota of them last was, and how often */
} stamps_t;

typedef struct {
    segment_t segments[SEGMENTS];
    row_pool_t pool;
    /* Random, or the rows of one shard would reach another in slot order and pile up there. */
    uint64_t salt;
    /* Of all segments, and that count after each one's last. Only a resize moves a segment's pages. */
    uint64_t resizes, resized_at[SEGMENTS];
    uint64_t sketch_lines;
    sketch_part sketch[SEGMENTS];
    stamps_t stamps;
    /* Whoever changes a segment is among its writers. Its readers so need no segment's lock. */
    turn_lock turn __attribute__((aligned(64)));
} shard_t;

/* A shard as one process sees it. */
typedef struct {
    arena_t *arena;
    shard_t *shard;
    layout_t layout;
    uint64_t salt, slot_bytes;
    int64_t row_bytes; /* as stored */
    int rows_inline, stamp_use;
} shard_view;

typedef struct {
    uint64_t page, index;
    char *slot;
} probe_t;

MPIPS_INLINE uint64_t tag_at(const char *slot) {
    uint64_t tag;
    memcpy(&tag, slot, TAG_BYTES);
    return tag;
}

/* A stamp ends its slot, and is 0 in an empty one. */
MPIPS_INLINE uint64_t stamp_at(const shard_view *view, const char *slot) {
    return tag_at(slot + view->slot_bytes - STAMP_BYTES);
}

MPIPS_INLINE void set_stamp(const shard_view *view, char *slot, uint64_t stamp) {
    memcpy(slot + view->slot_bytes - STAMP_BYTES, &stamp, STAMP_BYTES);
}

/* Whether the slot has a row whose stamp is `horizon` or later. With 0, any row will do. */
MPIPS_INLINE int holds_row(const shard_view *view, const char *slot, uint64_t horizon) {
    return horizon ? stamp_at(view, slot) >= horizon : tag_at(slot) != 0;
}

MPIPS_INLINE uint64_t key_of(uint64_t tag, uint64_t s) { return unmix_key((tag & ~1ULL) | (s & 1)); }

MPIPS_INLINE uint64_t hash_of(const shard_view *view, uint64_t tag) { return tag * view->salt >> 32; }

MPIPS_INLINE char *page_at(const shard_view *view, const segment_t *segment, uint64_t page) {
    return AT(view->arena, ((uint64_t *)AT(view->arena, segment->directory))[page]);
}

MPIPS_INLINE probe_t home_of(const shard_view *view, const segment_t *segment, uint64_t hash) {
    uint64_t scaled = hash * segment->pages;
    probe_t probe = {scaled >> 32, (uint32_t)scaled * segment->slots_per_page >> 32, NULL};
    probe.slot = page_at(view, segment, probe.page) + probe.index * view->slot_bytes;
    return probe;
}

MPIPS_INLINE void advance(const shard_view *view, const segment_t *segment, probe_t *probe) {
    probe->slot += view->slot_bytes;
    if (__builtin_expect(++probe->index < segment->slots_per_page, 1)) return;
    probe->page = probe->page + 1 < segment->pages ? probe->page + 1 : 0;
    probe->index = 0;
    probe->slot = page_at(view, segment, probe->page);
}

/* Stops at the tag's slot, or at the empty one where it belongs. */
MPIPS_INLINE probe_t seek(const shard_view *view, const segment_t *segment, uint64_t tag,
                          probe_t probe) {
    for (uint64_t met; (met = tag_at(probe.slot)) != tag && met;) advance(view, segment, &probe);
    return probe;
}

MPIPS_INLINE probe_t find(const shard_view *view, const segment_t *segment, uint64_t tag) {
    return seek(view, segment, tag, home_of(view, segment, hash_of(view, tag)));
}

MPIPS_INLINE char *row_of(const shard_view *view, char *slot) {
    return view->rows_inline ? slot + TAG_BYTES : AT(view->arena, tag_at(slot + TAG_BYTES));
}

static inline uint64_t slot_number(const segment_t *segment, probe_t probe) {
    return probe.page * segment->slots_per_page + probe.index;
}

static inline uint64_t slot_count(const segment_t *segment) {
    return segment->pages * segment->slots_per_page;
}

/* As `find`, for a key that is about to be stored. It uses up `spare_probes` if the way is long. */
MPIPS_INLINE char *find_room(const shard_view *view, segment_t *segment, uint64_t tag) {
    probe_t home = home_of(view, segment, hash_of(view, tag)), probe = seek(view, segment, tag, home);
    if (__builtin_expect(probe.page != home.page || probe.index - home.index > FAR_FROM_HOME, 0)) {
        int64_t distance = slot_number(segment, probe) - slot_number(segment, home);
        if (distance < 0) distance += slot_count(segment);
        if (distance > FAR_FROM_HOME) segment->spare_probes -= distance;
    }
    return probe.slot;
}

static void free_pages(const shard_view *view, const segment_t *segment, uint64_t pages) {
    uint64_t *directory = (uint64_t *)AT(view->arena, segment->directory);
    while (pages--) arena_free(view->arena, directory[pages], segment->page_order);
    arena_free(view->arena, segment->directory, order_for(segment->pages * sizeof *directory));
}

static int allocate_pages(const shard_view *view, segment_t *segment, uint64_t keys) {
    uint64_t slots = keys * 100 / AFTER_GROWTH + 4;
    int order = order_for(slots * view->slot_bytes);
    segment->page_order = order < PAGE_ORDER ? order : PAGE_ORDER;
    segment->slots_per_page = (1ULL << segment->page_order) / view->slot_bytes;
    segment->pages = (slots + segment->slots_per_page - 1) / segment->slots_per_page;
    segment->limit = slot_count(segment) * FULLEST / 100;
    segment->directory = arena_allocate(view->arena, order_for(segment->pages * sizeof(uint64_t)));
    if (!segment->directory) return 0;
    uint64_t *directory = (uint64_t *)AT(view->arena, segment->directory);
    for (uint64_t page = 0; page < segment->pages; page++) {
        if ((directory[page] = arena_allocate_zeros(view->arena, segment->page_order))) continue;
        free_pages(view, segment, page);
        return 0;
    }
    return 1;
}

/* Moves the slots to pages sized for `keys` keys. Changes nothing, and returns 0, if the arena is
 * full or the keys would crowd fewer slots. */
static int resize(const shard_view *view, segment_t *segment, uint64_t keys) {
    segment_t sized = {0};
    if (!allocate_pages(view, &sized, keys)) return 0;
    /* Long probes may cost as much as the move itself. */
    sized.spare_probes = slot_count(segment);
    for (uint64_t page = 0; page < segment->pages; page++) {
        const char *slot = page_at(view, segment, page);
        for (uint64_t left = segment->slots_per_page; left--; slot += view->slot_bytes)
            if (tag_at(slot))
                copy_bytes(find_room(view, &sized, tag_at(slot)), slot, view->slot_bytes);
        if (sized.spare_probes < 0 && sized.limit < segment->limit) {
            free_pages(view, &sized, sized.pages);
            return 0;
        }
    }
    shard_t *shard = view->shard;
    uint64_t resizes = __atomic_add_fetch(&shard->resizes, 1, __ATOMIC_RELAXED);
    PUBLISH(&shard->resized_at[segment - shard->segments], resizes);
    if (segment->pages) free_pages(view, segment, segment->pages);
    segment->page_order = sized.page_order;
    segment->pages = sized.pages;
    segment->slots_per_page = sized.slots_per_page;
    segment->directory = sized.directory;
    segment->limit = sized.limit;
    segment->shrink_below = sized.limit > 64 ? sized.limit / 4 : 0;
    segment->spare_probes = slot_count(segment);
    return 1;
}

MPIPS_INLINE int wants_growth(const segment_t *segment) {
    return segment->count >= segment->limit || segment->spare_probes < 0;
}

/* Returns whether there is room for a new key afterwards. */
static int grow(const shard_view *view, segment_t *segment) {
    segment->spare_probes = slot_count(segment);
    return resize(view, segment, segment->limit + 1) || segment->count < segment->limit;
}

static void shrink_if_sparse(const shard_view *view, segment_t *segment) {
    /* A failed attempt takes as long as one that succeeds, so the next must wait. */
    if (segment->count < segment->shrink_below && !resize(view, segment, segment->count))
        segment->shrink_below = segment->count / 2 + 1;
}

/* Fills an empty slot; returns its row, not yet written, or NULL if the arena is full. */
MPIPS_INLINE char *occupy(const shard_view *view, segment_t *segment, char *slot, uint64_t tag) {
    if (!view->rows_inline) {
        uint64_t row = row_allocate(view->arena, &view->shard->pool);
        if (!row) return NULL;
        memcpy(slot + TAG_BYTES, &row, sizeof row);
    }
    memcpy(slot, &tag, TAG_BYTES);
    PUBLISH(&segment->count, segment->count + 1);
    return row_of(view, slot);
}

/* Gives up once more keys have gone than remain, since a whole save is then the smaller. */
static void note_gone(const shard_view *view, const segment_t *segment, uint64_t tag) {
    uint64_t s = segment - view->shard->segments;
    gone_t *gone = &view->shard->stamps.gone[s];
    if (gone->count == gone->room) {
        uint64_t room = gone->room ? 2 * gone->room : 8, block = 0;
        if (gone->count < 64 || gone->count < segment->count)
            block = arena_allocate(view->arena, order_for(8 * room));
        if (!block) {
            PUBLISH(&view->shard->stamps.tracking, 0);
            return;
        }
        memcpy(AT(view->arena, block), AT(view->arena, gone->block), 8 * gone->count);
        if (gone->room) arena_free(view->arena, gone->block, order_for(8 * gone->room));
        gone->block = block, gone->room = room;
    }
    ((uint64_t *)AT(view->arena, gone->block))[gone->count++] = key_of(tag, s);
}

/* Later slots shift back into the gap, so that no tombstones build up. */
MPIPS_INLINE void erase(const shard_view *view, segment_t *segment, uint64_t tag) {
    probe_t gap = find(view, segment, tag), next = gap;
    if (!tag_at(gap.slot)) return;
    if (PEEK(&view->shard->stamps.tracking)) note_gone(view, segment, tag);
    if (!view->rows_inline) row_free(view->arena, &view->shard->pool, tag_at(gap.slot + TAG_BYTES));
    for (advance(view, segment, &next); tag_at(next.slot); advance(view, segment, &next)) {
        uint64_t here = slot_number(segment, next);
        probe_t home = home_of(view, segment, hash_of(view, tag_at(next.slot)));
        /* Unsigned differences measure the way back, around the end too. */
        if (here - slot_number(segment, home) < here - slot_number(segment, gap)) continue;
        copy_bytes(gap.slot, next.slot, view->slot_bytes);
        gap = next;
    }
    memset(gap.slot, 0, TAG_BYTES);
    if (view->stamp_use) set_stamp(view, gap.slot, 0);
    PUBLISH(&segment->count, segment->count - 1);
}

#endif
