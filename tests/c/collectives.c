/* Every collective in every form, on 2 to 8 ranks. Arguments that are not significant are garbage. */
#include "test.h"

enum { MOST = 8 };
enum { BLOCKING, NONBLOCKING, PERSISTENT } form;

/* An address that faults, hidden from the compiler so that it does not warn. */
static void *volatile junk = (void *)8;

#define NO_TYPE MPI_DATATYPE_NULL
#define NOT_SIGNIFICANT junk, -1, NO_TYPE

/* Makes the call in the current form. `large` is empty or _c. */
#define RUN(Name, name, large, ...)                                             \
    do {                                                                        \
        MPI_Request request = MPI_REQUEST_NULL;                                 \
        if (form == BLOCKING) OK(MPI_##Name##large(__VA_ARGS__));               \
        if (form == NONBLOCKING) OK(MPI_I##name##large(__VA_ARGS__, &request)); \
        if (form == PERSISTENT) {                                               \
            OK(MPI_##Name##_init##large(__VA_ARGS__, MPI_INFO_NULL, &request)); \
            OK(MPI_Start(&request));                                            \
        }                                                                       \
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE));                              \
        if (form == PERSISTENT) OK(MPI_Request_free(&request));                 \
    } while (0)

#define EACH(condition) \
    for (int i = 0; i < size; i++) CHECK(condition)

static const MPI_Comm world = MPI_COMM_WORLD;
static int rank, size, out[MOST], in[MOST], ones[MOST], reversed[MOST];
static MPI_Count large_ones[MOST];
static MPI_Aint large_reversed[MOST], reversed_bytes[MOST];
static MPI_Datatype ints[MOST];

static void refill(void) {
    for (int i = 0; i < MOST; i++) out[i] = 10 * rank + i, in[i] = -1;
}

static void rooted(int root) {
    refill();
    RUN(Barrier, barrier, , world);
    RUN(Bcast, bcast, _c, out, 1, MPI_INT, root, world);
    CHECK(out[0] == 10 * root && out[1] == 10 * rank + 1);
    refill();
    if (rank != root) {
        RUN(Gather, gather, , out, 1, MPI_INT, NOT_SIGNIFICANT, root, world);
        RUN(Gatherv, gatherv, _c, out, 1, MPI_INT, junk, junk, junk, NO_TYPE, root, world);
        RUN(Scatter, scatter, _c, NOT_SIGNIFICANT, in, 1, MPI_INT, root, world);
        RUN(Scatterv, scatterv, , junk, junk, junk, NO_TYPE, in + 1, 1, MPI_INT, root, world);
        CHECK(in[0] == 10 * root + rank && in[1] == 10 * root + reversed[rank]);
        RUN(Reduce, reduce, , out, out, 1, MPI_INT, MPI_MAX, root, world);
        return;
    }
    in[root] = out[0];
    RUN(Gather, gather, , MPI_IN_PLACE, -1, NO_TYPE, in, 1, MPI_INT, root, world);
    EACH(in[i] == 10 * i);
    RUN(Gatherv, gatherv, _c, out, 1, MPI_INT, in, large_ones, large_reversed, MPI_INT, root, world);
    EACH(in[reversed[i]] == 10 * i);
    RUN(Scatter, scatter, _c, out, 1, MPI_INT, MPI_IN_PLACE, -1, NO_TYPE, root, world);
    RUN(Scatterv, scatterv, , out, ones, reversed, MPI_INT, in, 1, MPI_INT, root, world);
    CHECK(in[0] == out[reversed[root]]);
    RUN(Reduce, reduce, , MPI_IN_PLACE, out, 1, MPI_INT, MPI_MAX, root, world);
    CHECK(out[0] == 10 * (size - 1));
}

static void among_all(void) {
    refill();
    RUN(Allgather, allgather, , out, 1, MPI_INT, in, 1, MPI_INT, world);
    EACH(in[i] == 10 * i);
    in[reversed[rank]] = rank;
    RUN(Allgatherv, allgatherv, , MPI_IN_PLACE, -1, NO_TYPE, in, ones, reversed, MPI_INT, world);
    EACH(in[reversed[i]] == i);
    RUN(Alltoall, alltoall, , out, 1, MPI_INT, in, 1, MPI_INT, world);
    EACH(in[i] == 10 * i + rank);
    RUN(Alltoallw, alltoallw, _c, out, large_ones, reversed_bytes, ints, in, large_ones, reversed_bytes, ints,
        world);
    EACH(in[reversed[i]] == 10 * i + reversed[rank]);
    RUN(Alltoallv, alltoallv, , MPI_IN_PLACE, junk, junk, NO_TYPE, in, ones, reversed, MPI_INT, world);
    EACH(in[i] == out[i]);
}

/* Associative, but not commutative. */
static void keep_first(void *first, void *second, MPI_Count *count, MPI_Datatype *datatype) {
    CHECK(*datatype == MPI_INT);
    memcpy(second, first, *count * sizeof(int));
}

static void reductions(void) {
    int sum = 5 * size * (size - 1);
    MPI_Op first;
    OK(MPI_Op_create_c(keep_first, 0, &first));
    refill();
    RUN(Allreduce, allreduce, , out, in, size, MPI_INT, first, world);
    EACH(in[i] == i);
    OK(MPI_Op_free(&first));
    RUN(Scan, scan, , out, in, 1, MPI_INT, MPI_SUM, world);
    RUN(Exscan, exscan, _c, out, rank ? in + 1 : NULL, 1, MPI_INT, MPI_SUM, world);
    CHECK(in[0] == 5 * rank * (rank + 1) && (rank == 0 || in[1] == in[0] - out[0]));
    RUN(Reduce_scatter, reduce_scatter, _c, out, in, large_ones, MPI_INT, MPI_SUM, world);
    RUN(Reduce_scatter_block, reduce_scatter_block, , MPI_IN_PLACE, out, 1, MPI_INT, MPI_SUM, world);
    CHECK(in[0] == sum + size * rank && out[0] == in[0]);
}

/* Rank 0 is alone on its side. The root is the last rank. */
static void across(MPI_Comm inter) {
    int far = rank ? 1 : size - 1, root = rank == 0 ? size - 2 : rank == size - 1 ? MPI_ROOT : MPI_PROC_NULL;
    refill();
    if (root == MPI_PROC_NULL) {
        RUN(Bcast, bcast, , NOT_SIGNIFICANT, root, inter);
        RUN(Gather, gather, , NOT_SIGNIFICANT, NOT_SIGNIFICANT, root, inter);
        RUN(Reduce, reduce, , junk, NOT_SIGNIFICANT, MPI_OP_NULL, root, inter);
    } else if (root == MPI_ROOT) {
        RUN(Bcast, bcast, , out, 1, MPI_INT, root, inter);
        RUN(Gather, gather, , NOT_SIGNIFICANT, in, 1, MPI_INT, root, inter);
        RUN(Reduce, reduce, , junk, in + 1, 1, MPI_INT, MPI_SUM, root, inter);
        CHECK(in[0] == out[0] && in[1] == 2);
    } else {
        RUN(Bcast, bcast, , in, 1, MPI_INT, root, inter);
        RUN(Gather, gather, , in, 1, MPI_INT, NOT_SIGNIFICANT, root, inter);
        RUN(Reduce, reduce, , out + 2, junk, 1, MPI_INT, MPI_SUM, root, inter);
    }
    RUN(Allgather, allgather, , &rank, 1, MPI_INT, in, 1, MPI_INT, inter);
    for (int i = 0; i < far; i++) CHECK(in[i] == (rank ? 0 : i + 1));
    CHECK(MPI_Allreduce(MPI_IN_PLACE, in, 1, MPI_INT, MPI_SUM, inter) == MPI_ERR_BUFFER);
}

static void among_neighbors(MPI_Comm ring) {
    int below = (rank + size - 1) % size, above = (rank + 1) % size, halo[] = {-1, 10 * rank, rank, -1};
    refill();
    RUN(Neighbor_allgather, neighbor_allgather, , &rank, 1, MPI_INT, in, 1, MPI_INT, ring);
    RUN(Neighbor_allgatherv, neighbor_allgatherv, , out, 1, MPI_INT, in, ones, (int[2]){3}, MPI_INT, ring);
    CHECK(in[3] == 10 * below && in[0] == 10 * above && in[1] == above);
    RUN(Neighbor_alltoall, neighbor_alltoall, _c, out, 1, MPI_INT, in, 1, MPI_INT, ring);
    CHECK(in[0] == 10 * below + 1 && in[1] == 10 * above);
    /* Both sides are parts of one array. */
    MPI_Aint inside[] = {sizeof(int), 2 * sizeof(int)}, edges[] = {0, 3 * sizeof(int)};
    RUN(Neighbor_alltoallw, neighbor_alltoallw, , halo, ones, inside, ints, halo, ones, edges, ints, ring);
    CHECK(halo[0] == below && halo[3] == 10 * above);
}

static void refusals(void) {
    MPI_Request request;
    int negative[MOST] = {1, -1};
    CHECK(MPI_Barrier(MPI_COMM_NULL) == MPI_ERR_COMM);
    CHECK(MPI_Ibarrier(world, NULL) == MPI_ERR_ARG);
    CHECK(MPI_Ibcast(in, 1, MPI_INT, size, world, &request) == MPI_ERR_ROOT && request == MPI_REQUEST_NULL);
    CHECK(MPI_Reduce(out, in, 1, MPI_INT, MPI_SUM, MPI_ROOT, world) == MPI_ERR_ROOT);
    CHECK(MPI_Reduce(MPI_IN_PLACE, in, 1, MPI_INT, MPI_SUM, (rank + 1) % size, world) == MPI_ERR_BUFFER);
    CHECK(MPI_Gather(in, 1, MPI_INT, in, 1, MPI_INT, rank, world) == MPI_ERR_BUFFER);
    CHECK(MPI_Allreduce(in, in, 1, MPI_INT, MPI_SUM, world) == MPI_ERR_BUFFER);
    CHECK(MPI_Allreduce(out, in, 1, MPI_FLOAT, MPI_BAND, world) == MPI_ERR_OP);
    CHECK(MPI_Alltoall(in, 1, MPI_INT, in, 1, MPI_INT, world) == MPI_ERR_BUFFER);
    CHECK(MPI_Alltoall(out, 1, MPI_INT, in, 1, NO_TYPE, world) == MPI_ERR_TYPE);
    CHECK(MPI_Alltoallv(in, ones, reversed, MPI_INT, in, ones, reversed, MPI_INT, world) == MPI_ERR_BUFFER);
    CHECK(MPI_Allgatherv(out, 1, MPI_INT, NULL, ones, ones, MPI_INT, world) == MPI_ERR_BUFFER);
    CHECK(MPI_Allgatherv(out, 1, MPI_INT, in, negative, reversed, MPI_INT, world) == MPI_ERR_COUNT);
    CHECK(MPI_Allgatherv(out, 1, MPI_INT, in, ones, NULL, MPI_INT, world) == MPI_ERR_ARG);
    CHECK(MPI_Reduce_scatter(out, in, negative, MPI_INT, MPI_SUM, world) == MPI_ERR_COUNT);
    CHECK(MPI_Neighbor_alltoall(out, 1, MPI_INT, in, 1, MPI_INT, world) == MPI_ERR_TOPOLOGY);
    OK(MPI_Allreduce(NULL, NULL, 0, MPI_INT, MPI_SUM, world));
    /* Only the root can see this slip, and nobody waits for it in vain. */
    CHECK(MPI_Scatter(out, MOST, MPI_INT, in, 1, MPI_INT, 0, world) == MPI_ERR_TRUNCATE);
    OK(MPI_Barrier(world));
}

int main(void) {
    MPI_Comm side, inter, ring;
    init_with_errors_returned();
    OK(MPI_Comm_rank(world, &rank));
    OK(MPI_Comm_size(world, &size));
    CHECK(size >= 2 && size <= MOST);
    for (int i = 0; i < MOST; i++) {
        large_ones[i] = ones[i] = 1;
        large_reversed[i] = reversed[i] = size - 1 - i;
        reversed_bytes[i] = reversed[i] * (MPI_Aint)sizeof(int);
        ints[i] = MPI_INT;
    }
    OK(MPI_Comm_split(world, rank > 0, 0, &side));
    OK(MPI_Intercomm_create(side, 0, world, rank == 0, 0, &inter));
    OK(MPI_Cart_create(world, 1, &size, ones, 0, &ring));
    for (form = BLOCKING; form <= PERSISTENT; form++) {
        for (int root = 0; root < size; root++) rooted(root);
        among_all();
        reductions();
        across(inter);
        among_neighbors(ring);
    }
    refusals();
    return MPI_Finalize();
}
