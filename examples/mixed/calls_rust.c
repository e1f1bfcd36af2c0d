/* A C program hands half of its ranks at a time to the Rust library in ring.rs.
 *
 *     mpicc calls_rust.c -o calls_rust -L. -Wl,-rpath,"$PWD" -lring && mpirun -n 6 ./calls_rust
 */
#include <mpi.h>
#include <stdio.h>

int ring_pass_on(MPI_Comm comm, int *value);

int main(int argc, char **argv) {
    int rank;
    MPI_Comm half;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, 0, &half);

    int before = rank;
    if (ring_pass_on(half, &before) != 0) MPI_Abort(MPI_COMM_WORLD, 1);
    printf("rank %d comes after rank %d in its half\n", rank, before);

    MPI_Comm_free(&half);
    MPI_Finalize();
    return 0;
}
