/* Threads stand in for the ranks of a node, and share a store and a clock board.
 *
 * Usage: stress [HEADER]. With a header's name, the locks and atomic stores in that header are taken
 * out, which ThreadSanitizer must then report. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lock.h"

static const char *unguarded;

static int guarded(const char *file) { return !unguarded || !strstr(file, unguarded); }

#define lock_take(lock, writing) (guarded(__FILE__) ? lock_take(lock, writing) : (void)0)
#define lock_release(lock, writing) (guarded(__FILE__) ? lock_release(lock, writing) : (void)0)
#define join_writers(lock) (guarded(__FILE__) ? join_writers(lock) : (void)0)
#define leave_turn(lock, writing) (guarded(__FILE__) ? leave_turn(lock, writing) : (void)0)
#define __atomic_store_n(place, value, order) \
    (guarded(__FILE__) ? __atomic_store_n(place, value, order) : (void)(*(place) = (value)))

#include "ledger.h"
#include "shard.h"
#include "signals.h"

#define CHECK(condition)                                                    \
    do {                                                                    \
        if (!(condition)) {                                                 \
            fprintf(stderr, "line %d: %s is false\n", __LINE__, #condition); \
            exit(1);                                                        \
        }                                                                   \
    } while (0)

enum { WORKERS = 4, ROUNDS = 60, TABLES = 2, WIDEST = 8 };
enum { SHARED_KEYS = 300, OWN_KEYS = 6000, SCANNED = 256, QUOTA = 1000, ARENA_BYTES = 1 << 26 };

static arena_t *arena;
static shard_view tables[TABLES]; /* one with its rows in the slots, and one with a pool of rows */
static shard_view bounded;
static ledger_t *ledger;
static board_t board;
static int64_t results[WORKERS][ROUNDS]; /* plain memory, which only the board puts in order */

/* The low bits of `first`, and of the numbers that follow by `stride`, choose the keys' segments. */
static void visit(const shard_view *table, int op, uint64_t first, int stride, int n, int64_t *values) {
    uint64_t keys[OWN_KEYS];
    uint8_t flags[OWN_KEYS];
    for (int i = 0; i < n; i++) keys[i] = unmix_key(first + i * stride);
    batch_t batch = {.op = op, .n = n, .keys = keys, .values = (char *)values, .value_rows = n,
                     .bytes = table->layout.value_bytes, .lr = 1, .flags = flags, .admit_after = 2};
    CHECK(shard_visit(table, &batch) == SHARD_OK);
}

/* Every write gives all the numbers of a row one value, so a row with two values is torn. */
static void check_rows(const int64_t *rows, int64_t n, int64_t dim, int64_t least, int64_t most) {
    for (int64_t i = 0; i < n * dim; i++)
        CHECK(rows[i] == rows[i - i % dim] && least <= rows[i] && rows[i] <= most);
}

static void use_table(const shard_view *table, int worker, int round, int64_t *ones) {
    int64_t dim = table->layout.dim, rows[SHARED_KEYS * WIDEST];
    /* A worker's own keys come and go, so that segments grow and shrink. No two workers have theirs
     * in one segment, so only the locks of the arena and of the pool keep them apart. */
    uint64_t own = (1ULL << 32) + worker;
    if (round % 20 == 0) visit(table, OP_PUT, own, WORKERS, OWN_KEYS, ones);
    if (round % 20 == 10) visit(table, OP_DELETE, own, WORKERS, OWN_KEYS, NULL);

    visit(table, OP_STEP, 0, 1, SHARED_KEYS, ones);
    visit(table, OP_PULL, 0, 1, SHARED_KEYS, rows);
    check_rows(rows, SHARED_KEYS, dim, round + 1, WORKERS * ROUNDS);
    visit(table, OP_ADMIT, 1ULL << 60, 1, SHARED_KEYS, NULL);

    CHECK(shard_count(table) >= SHARED_KEYS && PEEK(&arena->used) <= PEEK(&arena->committed));

    uint64_t keys[SCANNED], cursor = (uint64_t)round << 32;
    scan_t scan = {.keys = keys, .rows = (char *)rows, .room = SCANNED};
    int64_t n = shard_scan(table, &cursor, (uint64_t)SEGMENTS << 32, &scan);
    check_rows(rows, n, dim, 1, WORKERS * ROUNDS);
}

static void use_ledger(int worker, int round) {
    journal_t *journal = &ledger->journals[0];
    ledger_set_lr(ledger, ledger_lr(ledger));
    ledger_note_pull(ledger, worker);
    CHECK(ledger_note_push(ledger, worker, 1, -1) < WORKERS * ROUNDS);
    lock_take(&ledger->lock, 1);
    for (int i = 0; i < 50; i++) CHECK(journal_append(arena, journal, round, 8 * i));
    journal_drop(arena, journal, LOAD(&board.shared->job[CLOCK]));
    lock_release(&ledger->lock, 1);
    /* No one may drop these entries yet, so they must show even while others are dropped. */
    for (int i = 0; i < 2000; i++)
        CHECK(PEEK(&journal->oldest) <= round && PEEK(&journal->length) >= 50);
}

/* Sleeps for longer than the test may run, so that a missed wake-up fails it. */
static void wait_for_clock(wakeup_t *wakeup, int64_t clock) {
    ADD(&wakeup->clock_watchers, 1);
    for (uint32_t seen; seen = LOAD(&wakeup->count), LOAD(&board.shared->job[CLOCK]) < clock;)
        sleep_until_woken(wakeup, seen, 1000);
    ADD(&wakeup->clock_watchers, -1);
}

static void *work(void *argument) {
    int worker = (intptr_t)argument;
    int64_t *ones = malloc(OWN_KEYS * WIDEST * sizeof *ones);
    for (int i = 0; i < OWN_KEYS * WIDEST; i++) ones[i] = 1;
    for (int round = 0; round < ROUNDS; round++) {
        for (int t = 0; t < TABLES; t++) use_table(&tables[t], worker, round, ones);
        visit(&bounded, OP_STEP, (round * WORKERS + worker) * 100, 1, 200, ones);
        int64_t counts[200];
        for (int i = 0; i < 100; i++) visit(&bounded, OP_PULL, round * WORKERS * 100, 1, 200, counts);
        check_rows(counts, 200, 1, 0, 2);
        use_ledger(worker, round);
        results[worker][round] = round + 1;
        board_publish(&board, worker, round + 1, round + 1);
        /* A worker may be one clock ahead of the slowest. */
        wait_for_clock(board.wakeups[worker], round);
        for (int other = 0; round && other < WORKERS; other++)
            CHECK(results[other][round - 1] == round);
        board_rejoin(&board, round, 0);
        board_hear(&board, round, round, 0);
    }
    free(ones);
    return NULL;
}

int main(int argc, char **argv) {
    unguarded = argv[1];
    arena = mmap(NULL, ARENA_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(arena != MAP_FAILED && arena_format(arena, ARENA_BYTES));
    for (int t = 0; t < TABLES; t++) {
        int64_t dim = t ? WIDEST : 2;
        layout_t layout = {INT64, RULE_ADD, INIT_CONSTANT, dim, 8 * dim, 8 * dim};
        uint64_t shard = shard_create(arena, &layout, GOLDEN_RATIO_64, 1 << 16, NO_STAMPS);
        view_open(&tables[t], arena, shard, &layout);
    }
    layout_t narrow = {INT64, RULE_ADD, INIT_CONSTANT, 1, 8, 8};
    view_open(&bounded, arena, shard_create(arena, &narrow, GOLDEN_RATIO_64, 0, STAMPS_FOR_AGES), &narrow);
    bounded.shard->stamps.quota = QUOTA;
    shard_mark_saved(&bounded);
    ledger = (ledger_t *)AT(arena, ledger_create(arena, WORKERS, 1));

    shared_board_t *shared = calloc(1, sizeof *shared + sizeof(int64_t[WORKERS][2]));
    static wakeup_t counters[WORKERS], *wakeups[WORKERS];
    for (int worker = 0; worker < WORKERS; worker++) wakeups[worker] = &counters[worker];
    board = (board_t){shared, wakeups, WORKERS, WORKERS, 1};

    pthread_t threads[WORKERS];
    for (intptr_t worker = 0; worker < WORKERS; worker++)
        CHECK(pthread_create(&threads[worker], NULL, work, (void *)worker) == 0);
    for (int worker = 0; worker < WORKERS; worker++) pthread_join(threads[worker], NULL);

    for (int t = 0; t < TABLES; t++) {
        int64_t rows[SHARED_KEYS * WIDEST];
        visit(&tables[t], OP_PULL, 0, 1, SHARED_KEYS, rows);
        check_rows(rows, SHARED_KEYS, tables[t].layout.dim, WORKERS * ROUNDS, WORKERS * ROUNDS);
        CHECK(shard_count(&tables[t]) == SHARED_KEYS);
    }
    CHECK(shard_count(&bounded) <= QUOTA && bounded.shard->stamps.evicted > 0);
    CHECK(ledger->pushes == WORKERS * ROUNDS);
    return 0;
}
