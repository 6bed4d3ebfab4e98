/* Finding the slots of a run of keys. Callers hold their segments' locks. */
#ifndef MPIPS_PROBING_H
#define MPIPS_PROBING_H

#include "batch.h"
#include "marked.h"

#define FEW_SEARCHING 8 /* too few keys for another round of probes */

MPIPS_INLINE int holds_another(const char *slot, uint64_t mixed) {
    uint64_t met = tag_at(slot);
    return (met != (mixed | 1)) & (met != 0);
}

/* Finds each key's slot, or an empty one. All keys take their first probe, then those still
 * searching their second, and so on. No branch then depends on a slot, so the cache misses of a
 * round overlap, and only lines that are needed are fetched. */
static void locate(const shard_view *shared, const uint64_t *mixed, int n, char **slots) {
    const shard_view view = *shared; /* a copy, which stores through `slots` cannot change */
    const char *page_ends[RUN];
    uint16_t searching[RUN];
    uint8_t goes_on[RUN + SPARE_MARKS];
    for (int i = 0; i < n; i++) {
        const segment_t *segment = SEGMENT_OF(&view, mixed[i]);
        probe_t home = home_of(&view, segment, hash_of(&view, mixed[i] | 1));
        prefetch_far(slots[i] = home.slot);
        prefetch_far(home.slot + view.slot_bytes - 1);
        page_ends[i] = home.slot + (segment->slots_per_page - home.index) * view.slot_bytes;
    }
    for (int i = 0; i < n; i++) goes_on[i] = holds_another(slots[i], mixed[i]);
    int count = list_marked(goes_on, n, searching);
    for (; count > FEW_SEARCHING; count = keep_marked(goes_on, count, searching))
        for (int k = 0; k < count; k++) {
            int i = searching[k];
            char *slot = slots[i] + view.slot_bytes;
            if (__builtin_expect(slot == page_ends[i], 0))
                slot = find(&view, SEGMENT_OF(&view, mixed[i]), mixed[i] | 1).slot;
            prefetch_far(slot + 2 * view.slot_bytes - 1);
            goes_on[k] = holds_another(slots[i] = slot, mixed[i]);
        }
    while (count--) {
        int i = searching[count];
        slots[i] = find(&view, SEGMENT_OF(&view, mixed[i]), mixed[i] | 1).slot;
    }
}

/* Whether a segment of these keys, which are sorted by segment, is among the shard's later resizes. */
static inline int has_moved(const shard_t *shard, const uint64_t *mixed, int n, uint64_t resizes) {
    for (uint64_t s = mixed[0] % SEGMENTS; s <= mixed[n - 1] % SEGMENTS; s++)
        if (PEEK(&shard->resized_at[s]) > resizes) return 1;
    return 0;
}

/* As `locate`, for keys on a trail. Only those that are no longer in their slots are searched for. */
static void locate_on_trail(const shard_view *view, const batch_t *batch, const uint64_t *mixed, int n,
                            char **slots) {
    const trail_t *trail = batch->trail;
    char **earlier = trail->slots + (mixed - trail->mixed), *found[RUN];
    if (batch->op == OP_PULL || has_moved(view->shard, mixed, n, trail->resizes)) {
        locate(view, mixed, n, slots);
        if (batch->op == OP_PULL) memcpy(earlier, slots, n * sizeof *slots);
        return;
    }
    uint64_t lost[RUN], last = view->slot_bytes - 1;
    uint16_t places[RUN];
    uint8_t has_left[RUN + SPARE_MARKS];
    for (int i = 0; i < n; i++) {
        has_left[i] = tag_at(slots[i] = earlier[i]) != (mixed[i] | 1);
        prefetch_to_write(slots[i] + last);
    }
    int count = list_marked(has_left, n, places);
    for (int k = 0; k < count; k++) lost[k] = mixed[places[k]];
    if (count) locate(view, lost, count, found);
    while (count--) slots[places[count]] = found[count];
}

#endif
