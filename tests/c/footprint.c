/* Linked into a program, it prints the ranks' mean and largest memory as they finalize: PSS plus page tables. */
#include "test.h"

static long kib_in(const char *path, const char *format) {
    long kib = -1;
    char line[256];
    FILE *file = fopen(path, "r");
    CHECK(file);
    while (fgets(line, sizeof line, file) && sscanf(line, format, &kib) != 1) {}
    fclose(file);
    CHECK(kib > 0);
    return kib;
}

int MPI_Finalize(void) {
    int rank, size;
    OK(MPI_Comm_rank(MPI_COMM_WORLD, &rank));
    OK(MPI_Comm_size(MPI_COMM_WORLD, &size));
    /* Every rank has done its work, and none ends before all have looked. */
    OK(MPI_Barrier(MPI_COMM_WORLD));
    long own[2] = {kib_in("/proc/self/smaps_rollup", "Pss: %ld"), kib_in("/proc/self/status", "VmPTE: %ld")};
    long both = own[0] + own[1], sums[2], most;
    OK(MPI_Allreduce(own, sums, 2, MPI_LONG, MPI_SUM, MPI_COMM_WORLD));
    OK(MPI_Reduce(&both, &most, 1, MPI_LONG, MPI_MAX, 0, MPI_COMM_WORLD));
    if (rank == 0) printf("footprint %ld %ld %ld\n", sums[0] / size, sums[1] / size, most);
    return PMPI_Finalize();
}
