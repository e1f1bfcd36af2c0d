/* A message and a broadcast of 5 GiB, which no 32-bit number can measure. */
#include "job.h"

static const MPI_Count BYTES = 5 * KIB * MIB;

int main(void) {
    join(MPI_THREAD_SINGLE);
    uint64_t *data = zeroed(BYTES);
    MPI_Status status;
    MPI_Count received;
    int narrow;
    if (rank == 0) {
        fill(data, BYTES, 1);
        MPI_Send_c(data, BYTES, MPI_BYTE, 1, 0, WORLD);
    } else if (rank == 1) {
        MPI_Recv_c(data, BYTES, MPI_BYTE, 0, 0, WORLD, &status);
        MPI_Get_count_c(&status, MPI_BYTE, &received);
        MPI_Get_count(&status, MPI_BYTE, &narrow);
        CHECK(received == BYTES && narrow == MPI_UNDEFINED && is_filled(data, BYTES, 1));
        fill(data, BYTES, 2);
    }
    /* One side counts bytes, and the other has an int's worth of a larger type. */
    MPI_Datatype page;
    MPI_Type_contiguous(4 * KIB, MPI_BYTE, &page);
    MPI_Type_commit(&page);
    if (rank == 1) MPI_Bcast_c(data, BYTES, MPI_BYTE, 1, WORLD);
    else MPI_Bcast(data, BYTES / (4 * KIB), page, 1, WORLD);
    CHECK(is_filled(data, BYTES, 2));
    return MPI_Finalize();
}
