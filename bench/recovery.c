/* recovery agree|kill: prints the microseconds of one MPIX_Comm_agree, or from a kill until all survivors have finished an
 * allreduce on a shrunken communicator. The ranks must share a clock. */
#include <mpi.h>

#include <mpi-ext.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

static int all_have_time(double until) {
    int has_time = now() < until;
    if (MPIX_Comm_agree(MPI_COMM_WORLD, &has_time)) MPI_Abort(MPI_COMM_WORLD, 1);
    return has_time;
}

static double time_agreements(void) {
    long count = 1;
    for (double end = now() + 1e5; all_have_time(end);) {}
    double start = now();
    while (all_have_time(start + 3e5)) count++;
    return (now() - start) / count;
}

/* The victim dies between two of the allreduces that all are making, and has told the others when. */
static double time_recovery(MPI_Comm *survivors) {
    int rank, size;
    double killed = now() + 1e5, word = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Bcast(&killed, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    while (!MPI_Allreduce(MPI_IN_PLACE, &word, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD))
        if (rank == size - 1 && now() >= killed) raise(SIGKILL);
    MPIX_Comm_revoke(MPI_COMM_WORLD);
    int count = 1;
    if (MPIX_Comm_shrink(MPI_COMM_WORLD, survivors) || MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_INT, MPI_SUM, *survivors) ||
        count != size - 1)
        MPI_Abort(MPI_COMM_WORLD, 1);
    return now() - killed;
}

int main(int argc, char **argv) {
    MPI_Comm comm = MPI_COMM_WORLD;
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    double time = strcmp(argv[1], "agree") == 0 ? time_agreements() : time_recovery(&comm);
    MPI_Allreduce(MPI_IN_PLACE, &time, 1, MPI_DOUBLE, MPI_MAX, comm);
    MPI_Comm_rank(comm, &rank);
    if (rank == 0) printf("microseconds %.2f\n", time), fflush(stdout);
    return MPI_Finalize();
}
