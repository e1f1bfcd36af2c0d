/* A C library that knows nothing of Rust. calls_c.rs uses it.
 *
 *     mpicc -shared -fPIC solver.c -o libsolver.so
 */
#include <mpi.h>

/* The mean of the values that the ranks of `comm` give. */
double solver_mean(MPI_Comm comm, double value) {
    int size;
    MPI_Comm_size(comm, &size);
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_SUM, comm);
    return value / size;
}
