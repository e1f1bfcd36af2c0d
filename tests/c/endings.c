/* Ways for a job to end badly, and things that must not end it. */
#include "job.h"

#include <signal.h>

static char large[4 * MIB];

/* Rank 1 goes in the way that the option names, while the others need it. */
static void one_fails(void) {
    MPI_Barrier(WORLD);
    if (rank != 1) MPI_Barrier(WORLD);
    else if (strcmp(option, "abort") == 0) MPI_Abort(WORLD, 42);
    else if (strcmp(option, "signal") == 0) raise(SIGKILL);
    else if (strcmp(option, "mistake") == 0) MPI_Send(large, 1, MPI_INT, 99, 0, WORLD);
    else exit(atoi(option));
}

static void fails_afterwards(void) {
    MPI_Finalize();
    exit(rank == 1 ? 9 : 0);
}

/* The others would wait for each other for ever. */
static void fails_afterwards_while_others_wait(void) {
    if (rank != 1) MPI_Recv(large, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, NO_STATUS);
    fails_afterwards();
}

/* Rank 0 needs rank 1, which only finalizes. */
static void needs_finalized(void) {
    MPI_Request request;
    if (rank != 0) return;
    if (strcmp(option, "MPI_Recv") == 0) MPI_Recv(large, 1, MPI_INT, 1, 0, WORLD, NO_STATUS);
    if (strcmp(option, "MPI_Probe") == 0) MPI_Probe(1, 0, WORLD, NO_STATUS);
    if (strcmp(option, "MPI_Send") == 0) MPI_Send(large, sizeof large, MPI_CHAR, 1, 0, WORLD);
    if (strcmp(option, "MPI_Ssend") == 0) MPI_Ssend(large, 1, MPI_CHAR, 1, 0, WORLD);
    if (strcmp(option, "MPI_Barrier") == 0) MPI_Barrier(WORLD);
    if (strcmp(option, "MPI_Wait") == 0) {
        MPI_Irecv(large, 1, MPI_INT, 1, 0, WORLD, &request);
        MPI_Wait(&request, NO_STATUS);
    }
}

/* Ranks 0 and 1 keep each other waiting, for as many seconds as the option says, when all others have left. */
static void outlives_others(void) {
    MPI_Comm pair;
    MPI_Status status;
    MPI_Comm_split(WORLD, rank < 2 ? 0 : MPI_UNDEFINED, 0, &pair);
    if (rank == 1) {
        usleep(atof(option) * 1e6);
        MPI_Send(large, sizeof large, MPI_CHAR, 0, 0, WORLD);
        usleep(atof(option) * 1e6);
    } else if (rank == 0) {
        MPI_Recv(large, sizeof large, MPI_CHAR, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        CHECK(status.MPI_SOURCE == 1);
    }
    if (rank < 2) MPI_Barrier(pair);
    if (rank == 0) puts("ok");
}

/* The others send their part of a gather and leave, while its root waits for rank 1. */
static void late_for_gather(void) {
    int ranks[size];
    if (rank == 1) usleep(atof(option) * 1e6);
    MPI_Gather(&rank, 1, MPI_INT, ranks, 1, MPI_INT, 0, WORLD);
    for (int i = 0; rank == 0 && i < size; i++) CHECK(ranks[i] == i);
    if (rank == 0) puts("ok");
}

/* Rank 0 makes no call for as many seconds as the option says, while data piles up for it. Odd ranks have
 * spoken to it before, and even ones have not. */
static void computes(void) {
    enum { PIECES = 512, PIECE = 16 * KIB };
    if (rank % 2) MPI_Ssend(large, 0, MPI_CHAR, 0, 0, WORLD);
    for (int peer = 1; rank == 0 && peer < size; peer += 2) MPI_Recv(large, 0, MPI_CHAR, peer, 0, WORLD, NO_STATUS);
    if (rank == 0) sleep(atoi(option));
    for (int i = 0; i < PIECES * (rank == 0 ? size - 1 : 1); i++)
        if (rank == 0) MPI_Recv(large, PIECE, MPI_CHAR, MPI_ANY_SOURCE, 1, WORLD, NO_STATUS);
        else MPI_Send(large, PIECE, MPI_CHAR, 0, 1, WORLD);
    MPI_Barrier(WORLD);
    if (rank == 0) puts("ok");
}

/* Large messages go round until something ends the job. */
static void endless(void) {
    char host[MPI_MAX_PROCESSOR_NAME];
    MPI_Get_processor_name(host, &(int){0});
    for (int round = 0;; round++) {
        MPI_Sendrecv_replace(large, sizeof large, MPI_CHAR, (rank + 1) % size, 0, (rank + size - 1) % size, 0, WORLD,
                             NO_STATUS);
        if (round == 0) printf("up %s %d %d\n", host, getpid(), getppid()), fflush(stdout);
    }
}

/* Every rank has a connection to rank 0 at once. */
static void star(void) {
    for (int peer = 1; rank == 0 && peer < size; peer++) MPI_Recv(NULL, 0, MPI_INT, peer, 0, WORLD, NO_STATUS);
    if (rank != 0) MPI_Ssend(NULL, 0, MPI_INT, 0, 0, WORLD);
    MPI_Barrier(WORLD);
    if (rank == 0) puts("ok");
}

MAIN(MPI_THREAD_SINGLE, CASE(one_fails), CASE(fails_afterwards), CASE(needs_finalized), CASE(outlives_others),
     CASE(late_for_gather), CASE(computes), CASE(endless), CASE(star),
     CASE(fails_afterwards_while_others_wait))
