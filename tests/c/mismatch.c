/* mismatch CALL COUNT ODD: rank 1 calls a collective with ODD integers for each rank, and the others with COUNT. */
#include "job.h"

#define CALL(name, ...) if (strcmp(argv[1], #name) == 0) name(__VA_ARGS__, WORLD)

int main(int argc, char **argv) {
    join(MPI_THREAD_SINGLE);
    int count = atoi(argv[rank == 1 ? 3 : 2]), counts[size], places[size];
    int *out = zeroed(sizeof(int) * count * size), *in = zeroed(sizeof(int) * count * size);
    for (int i = 0; i < size; i++) counts[i] = count, places[i] = i * count;
    CALL(MPI_Bcast, in, count, MPI_INT, 0);
    CALL(MPI_Reduce, out, in, count, MPI_INT, MPI_SUM, 0);
    CALL(MPI_Allreduce, out, in, count, MPI_INT, MPI_SUM);
    CALL(MPI_Scan, out, in, count, MPI_INT, MPI_SUM);
    CALL(MPI_Gather, out, count, MPI_INT, in, count, MPI_INT, 0);
    CALL(MPI_Scatter, out, count, MPI_INT, in, count, MPI_INT, 0);
    CALL(MPI_Allgather, out, count, MPI_INT, in, count, MPI_INT);
    CALL(MPI_Alltoall, out, count, MPI_INT, in, count, MPI_INT);
    CALL(MPI_Gatherv, out, count, MPI_INT, in, counts, places, MPI_INT, 0);
    CALL(MPI_Alltoallv, out, counts, places, MPI_INT, in, counts, places, MPI_INT);
    MPI_Request request = MPI_REQUEST_NULL;
    if (strcmp(argv[1], "MPI_Ibcast") == 0) MPI_Ibcast(in, count, MPI_INT, 0, WORLD, &request);
    if (strcmp(argv[1], "MPI_Allreduce_init") == 0) {
        MPI_Allreduce_init(out, in, count, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, &request);
        MPI_Start(&request);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    return MPI_Finalize();
}
