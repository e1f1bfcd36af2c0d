/* bits [FEWEST]: floating-point sums on FEWEST ranks and each larger number, up to the job's, must have the bits
 * of one fixed order of additions. Prints a digest of them. */
#include "job.h"

/* The sizes in bytes above which a reduction changes its algorithm, or takes one more segment. */
static const long THRESHOLDS[] = {8 * KIB, 64 * KIB, 256 * KIB};
enum { MAX_RANKS = 32, PERIOD = 1021, LONGEST = 600 * KIB };
static uint64_t digest;

/* Of very different magnitudes, so that another order rounds differently. */
static double term(int member, int index) {
    uint64_t random = scramble(member * PERIOD + index);
    return (double)(int64_t)random / 3 / (1L << random % 24);
}

/* The first ranks are added in pairs until a power of two is left, and then neighbours are, level by level. */
#define CHECK_SUMS(Float, datatype)                                                               \
    static void check_##Float(MPI_Comm comm, int members) {                                       \
        static Float mine[LONGEST / sizeof(Float)], sums[COUNT(mine)], expected[COUNT(mine)];     \
        int nodes = 1 << (31 - __builtin_clz(members)), pairs = members - nodes;                  \
        for (int i = 0; i < PERIOD; i++) {                                                        \
            Float part[MAX_RANKS];                                                               \
            for (int n = 0; n < nodes; n++)                                                       \
                part[n] = n < pairs ? (Float)term(2 * n, i) + (Float)term(2 * n + 1, i)           \
                                    : (Float)term(n + pairs, i);                                  \
            for (int step = 1; step < nodes; step *= 2)                                           \
                for (int n = 0; n < nodes; n += 2 * step) part[n] += part[n + step];              \
            mine[i] = term(rank, i), expected[i] = part[0];                                       \
        }                                                                                         \
        for (int i = PERIOD; i < COUNT(mine); i++)                                                \
            mine[i] = mine[i - PERIOD], expected[i] = expected[i - PERIOD];                       \
        check_lengths(comm, members, datatype, sizeof(Float), mine, sums, (const char *)expected); \
    }

static void check_length(MPI_Comm comm, int members, MPI_Datatype type, int width, const void *mine, void *sums,
                         const char *expected, int count) {
    int root = count % members, share = count / members;
    size_t bytes = (size_t)count * width;
    MPI_Request request;
    MPI_Allreduce(mine, memset(sums, 0, bytes), count, type, MPI_SUM, comm);
    CHECK(memcmp(sums, expected, bytes) == 0);
    for (size_t i = 0; i < bytes; i += 61) digest = scramble(digest + ((unsigned char *)sums)[i]);
    MPI_Iallreduce(MPI_IN_PLACE, memcpy(sums, mine, bytes), count, type, MPI_SUM, comm, &request);
    MPI_Wait(&request, NO_STATUS);
    CHECK(memcmp(sums, expected, bytes) == 0);
    MPI_Reduce(mine, memset(sums, 0, bytes), count, type, MPI_SUM, root, comm);
    CHECK(rank != root || memcmp(sums, expected, bytes) == 0);
    MPI_Reduce_scatter_block(mine, memset(sums, 0, bytes), share, type, MPI_SUM, comm);
    CHECK(memcmp(sums, expected + rank * share * width, share * width) == 0);
}

static void check_lengths(MPI_Comm comm, int members, MPI_Datatype type, int width, const void *mine, void *sums,
                          const char *expected) {
    int counts[2 + 2 * COUNT(THRESHOLDS)] = {1, LONGEST / width};
    for (int i = 2; i < COUNT(counts); i++) counts[i] = THRESHOLDS[i / 2 - 1] / width + i % 2;
    for (int i = 0; i < COUNT(counts); i++) check_length(comm, members, type, width, mine, sums, expected, counts[i]);
}

CHECK_SUMS(float, MPI_FLOAT)
CHECK_SUMS(double, MPI_DOUBLE)

int main(int argc, char **argv) {
    join(MPI_THREAD_SINGLE);
    CHECK(size <= MAX_RANKS);
    for (int members = size; members >= (argc > 1 ? atoi(argv[1]) : size); members--) {
        MPI_Comm comm = WORLD;
        if (members < size) MPI_Comm_split(WORLD, rank < members ? 0 : MPI_UNDEFINED, 0, &comm);
        if (rank < members) check_float(comm, members), check_double(comm, members);
    }
    if (rank == 0) printf("ok: %016lx\n", (unsigned long)digest);
    return MPI_Finalize();
}
