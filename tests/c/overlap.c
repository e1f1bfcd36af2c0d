/* Rank 0 finishes receives while their senders stay outside MPI, until it signals them. */
#include "job.h"

#include <signal.h>

enum { MAX_MESSAGES = 200 };

/* Each of the other ranks starts `count` sends, and tests them so many times before it leaves MPI. */
static void deliver(size_t bytes, int count, int tests, const int *pids) {
    uint64_t *data = zeroed(bytes * count);
    MPI_Request requests[MAX_MESSAGES];
    sigset_t received;
    sigemptyset(&received), sigaddset(&received, SIGUSR1);
    CHECK(sigprocmask(SIG_BLOCK, &received, NULL) == 0);
    for (int sender = 1; sender < size; sender++) {
        if (rank == sender) fill(data, bytes * count, sender);
        OK(MPI_Barrier(WORLD));
        for (int i = 0; i < count; i++) {
            char *message = (char *)data + i * bytes;
            if (rank == sender) OK(MPI_Isend(message, bytes, MPI_BYTE, 0, i, WORLD, &requests[i]));
            if (rank == 0) OK(MPI_Irecv(message, bytes, MPI_BYTE, sender, i, WORLD, &requests[i]));
        }
        if (rank == sender) {
            int done, signal;
            for (int i = 0; i < tests; i++) OK(MPI_Test(&requests[count - 1], &done, NO_STATUS));
            CHECK(sigwait(&received, &signal) == 0);
        }
        if (rank == sender || rank == 0) OK(MPI_Waitall(count, requests, MPI_STATUSES_IGNORE));
        if (rank == 0) CHECK(is_filled(data, bytes * count, sender) && kill(pids[sender], SIGUSR1) == 0);
    }
    free(data);
}

static void isend(void) {
    int pid = getpid(), pids[size];
    OK(MPI_Gather(&pid, 1, MPI_INT, pids, 1, MPI_INT, 0, WORLD));
    const size_t sizes[] = {8, 8 * KIB, 16 * KIB + 64, 32 * KIB + 64, 64 * KIB, 200000, 512 * KIB - 8, 512 * KIB, 3 * MIB + 8};
    for (int i = 0; i < COUNT(sizes); i++)
        for (int tests = 0; tests <= 2; tests += 2) {
            deliver(sizes[i], 1, tests, pids);
            deliver(sizes[i], 3, tests, pids);
        }
    deliver(40000, MAX_MESSAGES, 0, pids);
    deliver(64 * MIB, 1, 0, pids);
}

MAIN(MPI_THREAD_SINGLE, CASE(isend))
