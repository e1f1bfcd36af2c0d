/* Short calls, with one rank or another late, so that each has to begin waiting at every step. */
#include <unistd.h>

#include "test.h"

enum { ROUNDS = 240, MAX_RANKS = 8, WINDOW = 12, LONG = 700 };
static const MPI_Comm world = MPI_COMM_WORLD;
static int rank, size;

static void be_late(int round, int call) {
    if (round % 7 == call && round / 7 % size == rank) usleep(1000);
}

static void collectives(int round) {
    static int out[MAX_RANKS * LONG], in[MAX_RANKS * LONG];
    int count = (int[]){1, 0, 9, LONG, 2}[round % 5], root = round % size;
    for (int i = 0; i < size * count; i++) out[i] = round + rank + 100 * i;
    be_late(round, 0);
    OK(MPI_Alltoall(out, count, MPI_INT, in, count, MPI_INT, world));
    for (int i = 0; i < size * count; i++) CHECK(in[i] == round + i / count + 100 * (rank * count + i % count));
    be_late(round, 1);
    OK(MPI_Alltoall(MPI_IN_PLACE, 0, MPI_INT, in, count, MPI_INT, world));
    for (int i = 0; i < size * count; i++) CHECK(in[i] == out[i]);
    be_late(round, 2);
    OK(MPI_Allreduce(round % 2 ? out : MPI_IN_PLACE, in, count, MPI_INT, MPI_SUM, world));
    for (int i = 0; i < count; i++) CHECK(in[i] == size * (round + 100 * i) + size * (size - 1) / 2);
    be_late(round, 3);
    OK(MPI_Bcast(out, count, MPI_INT, root, world));
    for (int i = 0; i < count; i++) CHECK(out[i] == round + root + 100 * i);
    be_late(round, 4);
    OK(MPI_Barrier(world));
}

/* A run of receives, broken by a wildcard, another order of waiting or a message that is too long. */
static void window(int round) {
    int next = (rank + 1) % size, previous = (rank + size - 1) % size, odd = round % WINDOW, oddity = round / WINDOW % 5;
    int out[WINDOW][2], in[WINDOW][2] = {{0}};
    MPI_Request sends[WINDOW], receives[WINDOW];
    MPI_Status statuses[WINDOW];
    for (int w = 0; w < WINDOW; w++) {
        int is = w == odd ? oddity : 0;
        OK(MPI_Irecv(in[w], is == 1 ? 1 : 2, MPI_INT, is == 2 ? MPI_ANY_SOURCE : previous, is == 3 ? MPI_ANY_TAG : w,
                     world, &receives[oddity == 4 ? WINDOW - 1 - w : w]));
    }
    be_late(round, 5);
    for (int w = 0; w < WINDOW; w++) {
        out[w][0] = round + w, out[w][1] = rank;
        OK(MPI_Isend(out[w], 2, MPI_INT, next, w, world, &sends[w]));
    }
    CHECK(MPI_Waitall(WINDOW, receives, statuses) == (oddity == 1 ? MPI_ERR_IN_STATUS : MPI_SUCCESS));
    for (int w = 0; w < WINDOW; w++)
        if (receives[w] != MPI_REQUEST_NULL) {
            CHECK(oddity == 1 && statuses[w].MPI_ERROR == MPI_ERR_PENDING);
            statuses[w].MPI_ERROR = MPI_Wait(&receives[w], &statuses[w]);
        }
    OK(MPI_Request_free(&sends[odd]));
    OK(MPI_Waitall(WINDOW, sends, MPI_STATUSES_IGNORE));
    for (int w = 0; w < WINDOW; w++) {
        MPI_Status status = statuses[oddity == 4 ? WINDOW - 1 - w : w];
        CHECK(receives[w] == MPI_REQUEST_NULL && sends[w] == MPI_REQUEST_NULL);
        CHECK(status.MPI_SOURCE == previous && status.MPI_TAG == w && in[w][0] == round + w);
        CHECK(in[w][1] == (oddity == 1 && w == odd ? 0 : previous));
        CHECK(oddity != 1 || status.MPI_ERROR == (w == odd ? MPI_ERR_TRUNCATE : MPI_SUCCESS));
    }
    /* An exchange with a bad receive sends nothing. */
    CHECK(MPI_Sendrecv(&size, 1, MPI_INT, next, 99, in, 1, MPI_INT, size, 99, world, statuses) == MPI_ERR_RANK);
    be_late(round, 6);
    OK(MPI_Sendrecv(&round, 1, MPI_INT, next, 99, in, 1, MPI_INT, previous, 99, world, statuses));
    CHECK(in[0][0] == round && statuses[0].MPI_SOURCE == previous);
    OK(MPI_Barrier(world));
}

int main(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
    MPI_Comm_rank(world, &rank);
    MPI_Comm_size(world, &size);
    CHECK(size <= MAX_RANKS);
    for (int round = 0; round < ROUNDS; round++) collectives(round), window(round);
    return MPI_Finalize();
}
