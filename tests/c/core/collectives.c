/* Collectives, reductions and communicators. */
#include "job.h"

/* A block takes several segments. */
enum { WORDS = 150, BYTES = WORDS * sizeof(int32_t), ROOT = 2 };
static int32_t mine[RANKS][WORDS], all[RANKS][RANKS][WORDS], other[RANKS][RANKS][WORDS];
static dunlin_request requests[RANKS];

#define ON_ALL(function, ...)                                                        \
    do {                                                                             \
        EACH_RANK(r) OK(function, mpi[r], WORLD, __VA_ARGS__, &requests[r]);         \
        wait_for_all(requests);                                                      \
    } while (0)

static void fill(int32_t *block, int factor) {
    for (int i = 0; i < WORDS; i++) block[i] = factor * (i + 1);
}

static bool holds(const int32_t *block, int factor) {
    for (int i = 0; i < WORDS; i++)
        if (block[i] != factor * (i + 1)) return false;
    return true;
}

/* Each rank's own block is a multiple of its rank plus one, and the others are zero. */
static void reset(void) {
    EACH_RANK(r) {
        fill(mine[r], r + 1);
        EACH_RANK(block) fill(all[r][block], block == r ? r + 1 : 0);
    }
}

static void a_barrier_waits_for_the_last(void) {
    bool is_done;
    for (int r = 1; r < RANKS; r++) OK(dunlin_barrier, mpi[r], WORLD, &requests[r]);
    for (int i = 0; i < 60; i++) {
        OK(dunlin_test, mpi[1 + i % 3], &requests[1 + i % 3], &is_done, NULL);
        CHECK(!is_done);
    }
    OK(dunlin_barrier, mpi[0], WORLD, NULL);
    wait_for_all(requests);
}

static void blocks_move(bool in_place) {
    reset();
    ON_ALL(dunlin_bcast, mine[r], BYTES, ROOT);
    EACH_RANK(r) CHECK(holds(mine[r], ROOT + 1));

    reset();
    ON_ALL(dunlin_gather, in_place ? all[r][r] : mine[r], r == ROOT ? all[r] : NULL, BYTES, ROOT);
    EACH_RANK(r) CHECK(holds(all[ROOT][r], r + 1));

    EACH_RANK(r) fill(all[ROOT][r], 10 + r);
    ON_ALL(dunlin_scatter, r == ROOT ? all[r] : NULL, in_place ? all[r][r] : mine[r], BYTES, ROOT);
    EACH_RANK(r) CHECK(holds(in_place ? all[r][r] : mine[r], 10 + r));

    reset();
    ON_ALL(dunlin_allgather, in_place ? all[r][r] : mine[r], all[r], BYTES);
    EACH_RANK(r) EACH_RANK(from) CHECK(holds(all[r][from], from + 1));

    EACH_RANK(r) EACH_RANK(to) fill(in_place ? all[r][to] : other[r][to], 10 * r + to);
    ON_ALL(dunlin_alltoall, in_place ? all[r] : other[r], all[r], BYTES);
    EACH_RANK(r) EACH_RANK(from) CHECK(holds(all[r][from], 10 * from + r));
}

static void sums_add_up(bool in_place) {
    reset();
    ON_ALL(dunlin_reduce, in_place ? all[r][r] : mine[r], r == ROOT ? all[r][r] : NULL, WORDS, &dunlin_sum_i32, ROOT);
    CHECK(holds(all[ROOT][ROOT], 10));
    reset();
    ON_ALL(dunlin_allreduce, in_place ? all[r][r] : mine[r], all[r][r], WORDS, &dunlin_sum_i32);
    EACH_RANK(r) CHECK(holds(all[r][r], 10));
    reset();
    ON_ALL(dunlin_scan, in_place ? all[r][r] : mine[r], all[r][r], WORDS, &dunlin_sum_i32);
    EACH_RANK(r) CHECK(holds(all[r][r], (r + 1) * (r + 2) / 2));
}

static void collectives_may_be_empty(void) {
    ON_ALL(dunlin_bcast, NULL, 0, ROOT);
    ON_ALL(dunlin_gather, NULL, NULL, 0, ROOT);
    ON_ALL(dunlin_scatter, NULL, NULL, 0, ROOT);
    ON_ALL(dunlin_allgather, NULL, NULL, 0);
    ON_ALL(dunlin_alltoall, NULL, NULL, 0);
    ON_ALL(dunlin_allreduce, NULL, NULL, 0, &dunlin_max_u8);
}

/* The second word would change if the op took a wider type, and -1 tells whether it has a sign. */
#define REDUCES(type, op, expected)                                          \
    do {                                                                     \
        type values[RANKS][2] = {{3, 1}, {(type)-1, 2}, {6, 3}, {2, 4}};     \
        ON_ALL(dunlin_allreduce, values[r], values[r], 1, &op);              \
        EACH_RANK(r) CHECK(values[r][0] == (type)(expected) && values[r][1] == (type)(r + 1)); \
    } while (0)
#define NUMBERS(type, t)                                     \
    REDUCES(type, dunlin_sum_##t, 10);                       \
    REDUCES(type, dunlin_prod_##t, -36);                     \
    REDUCES(type, dunlin_min_##t, (type)-1 > 1 ? 2 : -1);    \
    REDUCES(type, dunlin_max_##t, (type)-1 > 1 ? -1 : 6)
#define INTEGERS(type, t)                \
    NUMBERS(type, t);                    \
    REDUCES(type, dunlin_band_##t, 2);   \
    REDUCES(type, dunlin_bor_##t, -1);   \
    REDUCES(type, dunlin_bxor_##t, ~7)
#define WIDTH(bits) INTEGERS(int##bits##_t, i##bits); INTEGERS(uint##bits##_t, u##bits)

static void every_predefined_op_does_what_its_name_says(void) {
    WIDTH(8);
    WIDTH(16);
    WIDTH(32);
    WIDTH(64);
    NUMBERS(float, f32);
    NUMBERS(double, f64);
}

struct digits {
    int value, scale, unused;
};

static void append(void *calls, const void *left, void *right, size_t count) {
    const struct digits *first = left;
    struct digits *then = right;
    for (size_t i = 0; i < count; i++)
        then[i] = (struct digits){first[i].value * then[i].scale + then[i].value, first[i].scale * then[i].scale, 0};
    ++*(int *)calls;
}

static void an_op_of_ones_own_keeps_the_order_of_ranks(void) {
    static struct digits digits[RANKS][50];
    dunlin_op op;
    int calls = 0;
    OK(dunlin_op_init, mpi[0], &op, sizeof(struct digits), append, &calls);
    EACH_RANK(r) for (int i = 0; i < 50; i++) digits[r][i] = (struct digits){r + 1 + i % 2, 10, 0};
    ON_ALL(dunlin_allreduce, digits[r], digits[r], 50, &op);
    EACH_RANK(r) for (int i = 0; i < 50; i++) CHECK(digits[r][i].value == (i % 2 ? 2345 : 1234));
    CHECK(calls > 0);
}

static void communicators_keep_their_traffic_apart(void) {
    dunlin_comm copies[RANKS], parts[RANKS];
    int rank, size, one = 1, two = 2, word;
    ON_ALL(dunlin_comm_dup, &copies[r]);
    OK(dunlin_send, mpi[0], WORLD, &one, sizeof one, 1, 0, NULL);
    OK(dunlin_send, mpi[0], copies[0], &two, sizeof two, 1, 0, NULL);
    OK(dunlin_recv, mpi[1], copies[1], &word, sizeof word, 0, 0, NULL, NULL);
    CHECK(word == 2);
    OK(dunlin_recv, mpi[1], WORLD, &word, sizeof word, 0, 0, NULL, NULL);
    CHECK(word == 1);

    ON_ALL(dunlin_comm_split, r == 3 ? DUNLIN_UNDEFINED : 7, -r, &parts[r]);
    CHECK(parts[3] == DUNLIN_COMM_NULL);
    for (int r = 0; r < 3; r++) {
        OK(dunlin_comm_rank, mpi[r], parts[r], &rank);
        OK(dunlin_comm_size, mpi[r], parts[r], &size);
        CHECK(rank == 2 - r && size == 3);
        fill(mine[r], r);
        OK(dunlin_bcast, mpi[r], parts[r], mine[r], BYTES, 0, &requests[r]);
    }
    wait_for_all(requests);
    CHECK(holds(mine[0], 2) && holds(mine[1], 2));
    EACH_RANK(r) {
        if (r < 3) OK(dunlin_comm_free, mpi[r], &parts[r]);
        OK(dunlin_comm_free, mpi[r], &copies[r]);
        CHECK(copies[r] == DUNLIN_COMM_NULL);
    }
}

void test_collectives(void) {
    for (int queues = 0; queues < 2; queues++) {
        start_job(queues);
        a_barrier_waits_for_the_last();
        for (int in_place = 0; in_place < 2; in_place++) {
            blocks_move(in_place);
            sums_add_up(in_place);
        }
        collectives_may_be_empty();
        every_predefined_op_does_what_its_name_says();
        an_op_of_ones_own_keeps_the_order_of_ranks();
        communicators_keep_their_traffic_apart();
        end_job();
    }
}
