/* Nothing is allocated while messages flow. */
#include "allocations.h"

enum { LARGE = 2 * MIB / sizeof(double), BURST = 40 };
static double out[2 * LARGE], in[2 * LARGE];
static MPI_Datatype strided;
static MPI_Op own_sum;

static void add(void *from, void *into, int *count, MPI_Datatype *type) {
    for (int i = 0; i < *count; i++) ((double *)into)[i] += ((double *)from)[i];
}

/* 100 calls that each send, receive or take part in a collective. */
static void common_calls(void) {
    MPI_Request requests[2 * BURST];
    for (int i = 0; i < BURST; i++) {
        MPI_Irecv(&in[i], 1, MPI_DOUBLE, i % 2 ? MPI_ANY_SOURCE : !rank, i, WORLD, &requests[i]);
        MPI_Isend(&out[i], 1, MPI_DOUBLE, !rank, i, WORLD, &requests[BURST + i]);
    }
    MPI_Waitall(2 * BURST, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < 8; i++) MPI_Send(out, i, MPI_DOUBLE, !rank, i, WORLD);
    for (int i = 8; i--;) MPI_Recv(in, i, MPI_DOUBLE, !rank, i, WORLD, NO_STATUS);
    MPI_Barrier(WORLD);
    MPI_Bcast(in, 4, MPI_DOUBLE, 0, WORLD);
    MPI_Reduce(out, in, 4, MPI_DOUBLE, MPI_SUM, 1, WORLD);
    MPI_Allreduce(out, in, 4, MPI_DOUBLE, MPI_SUM, WORLD);
}

static void other_calls(int count) {
    int counts[] = {count, count}, places[] = {0, count}, index, done;
    MPI_Request requests[2];
    MPI_Message message;
    MPI_Sendrecv(out, count, MPI_DOUBLE, !rank, 0, in, count, MPI_DOUBLE, !rank, 0, WORLD, NO_STATUS);
    MPI_Sendrecv(out, count / 8, strided, !rank, 0, in, count / 8, strided, !rank, 0, WORLD, NO_STATUS);
    MPI_Sendrecv_replace(in, count, MPI_DOUBLE, !rank, 0, !rank, 0, WORLD, NO_STATUS);
    MPI_Issend(out, count, MPI_DOUBLE, !rank, 0, WORLD, &requests[0]);
    MPI_Mprobe(!rank, 0, WORLD, &message, NO_STATUS);
    MPI_Imrecv(in, count, MPI_DOUBLE, &message, &requests[1]);
    MPI_Waitany(2, requests, &index, NO_STATUS);
    do MPI_Testall(2, requests, &done, MPI_STATUSES_IGNORE);
    while (!done);
    MPI_Bcast(in, count, MPI_DOUBLE, 1, WORLD);
    MPI_Allreduce(out, in, count, MPI_DOUBLE, MPI_SUM, WORLD);
    MPI_Allreduce(out, in, count, MPI_DOUBLE, own_sum, WORLD);
    MPI_Scan(out, in, count, MPI_DOUBLE, MPI_SUM, WORLD);
    MPI_Reduce_scatter(out, in, counts, MPI_DOUBLE, MPI_SUM, WORLD);
    MPI_Gather(out, count, MPI_DOUBLE, in, count, MPI_DOUBLE, 0, WORLD);
    MPI_Scatter(out, count, MPI_DOUBLE, in, count, MPI_DOUBLE, 0, WORLD);
    MPI_Allgather(out, count, MPI_DOUBLE, in, count, MPI_DOUBLE, WORLD);
    MPI_Allgatherv(out, count, MPI_DOUBLE, in, counts, places, MPI_DOUBLE, WORLD);
    MPI_Alltoall(out, count, MPI_DOUBLE, in, count, MPI_DOUBLE, WORLD);
    MPI_Alltoallv(out, counts, places, MPI_DOUBLE, in, counts, places, MPI_DOUBLE, WORLD);
    MPI_Iallreduce(out, in, count, MPI_DOUBLE, MPI_MAX, WORLD, &requests[0]);
    MPI_Wait(&requests[0], NO_STATUS);
}

int main(int argc, char **argv) {
    join(MPI_THREAD_SINGLE);
    CHECK(size == 2 && argc == 2);
    long before = allocations;
    MPI_Type_vector(4, 1, 2, MPI_DOUBLE, &strided);
    CHECK(allocations > before); /* The library's calls are seen. */
    MPI_Type_commit(&strided);
    MPI_Op_create(add, 1, &own_sum);
    /* Over TCP this connects. The first message travels with the handshake, which ends later. */
    for (int round = 0; round < 4; round++) MPI_Barrier(WORLD);

    before = allocations;
    for (long round = 0; round < atol(argv[1]) / 100; round++) common_calls();
    for (int count = 1; count <= LARGE; count *= 8) other_calls(count);
    long made = allocations - before;
    MPI_Barrier(WORLD); /* A goodbye over TCP allocates. */
    if (rank == 0 || made) printf("%ld allocations\n", made);
    return MPI_Finalize();
}
