/* A manager starts its own workers, and they count the primes below a limit between them.
 * Run it with or without a launcher:   ./workers 4   or   mpirun -n 1 -hostfile hosts ./workers 4
 */
#include "check.h"

static int is_prime(int number) {
    for (int divisor = 2; divisor * divisor <= number; divisor++)
        if (number % divisor == 0) return 0;
    return 1;
}

int main(int argc, char **argv) {
    MPI_Comm link;
    int limit = 0, primes = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&link);

    if (link == MPI_COMM_NULL) {
        int workers = argc > 1 ? atoi(argv[1]) : 4;
        limit = 100000;
        MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, workers, MPI_INFO_NULL, 0, MPI_COMM_SELF, &link, MPI_ERRCODES_IGNORE);
        MPI_Bcast(&limit, 1, MPI_INT, MPI_ROOT, link);
        MPI_Reduce(NULL, &primes, 1, MPI_INT, MPI_SUM, MPI_ROOT, link);
        CHECK(primes == 9592);
        printf("ok: %d workers found %d primes\n", workers, primes);
    } else {
        MPI_Bcast(&limit, 1, MPI_INT, 0, link);
        for (int number = 2 + rank_in(link); number < limit; number += size_of(link)) primes += is_prime(number);
        MPI_Reduce(&primes, NULL, 1, MPI_INT, MPI_SUM, 0, link);
    }
    MPI_Comm_disconnect(&link);
    return MPI_Finalize();
}
