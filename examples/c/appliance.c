/* A program that is its own launcher, and needs no file but itself:
 *
 *     mpicc -static appliance.c -o appliance
 *     ./appliance 4
 */
#include <mpix.h>
#include <stdio.h>
#include <stdlib.h>

enum { BELOW = 100000 };

static int is_prime(int number) {
    for (int factor = 2; factor * factor <= number; factor++)
        if (number % factor == 0) return 0;
    return 1;
}

int main(int argc, char **argv) {
    int provided, rank, size, mine = 0, all;
    MPIX_Init_forked(argc > 1 ? atoi(argv[1]) : 1, MPI_THREAD_SINGLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);

    for (int number = 2 + rank; number < BELOW; number += size) mine += is_prime(number);
    MPI_Reduce(&mine, &all, 1, MPI_INT, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0) printf("%d ranks found %d primes\n", size, all);

    MPI_Finalize();
    return 0;
}
