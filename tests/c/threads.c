/* threads SECONDS: on each rank, two threads do each kind of work at once, for about that long.
 *
 * A sleeper that misses its wake-up is saved by its check on the peers a second later, so a lost wake-up
 * shows as a round that takes that long. Each kind also runs by itself, since other traffic would hide one. */
#include "job.h"

#include <pthread.h>

enum { COPIES = 2, LARGE = 300 * KIB };
static const double STALL = 0.9;

struct worker {
    pthread_t thread;
    const struct kind *kind;
    MPI_Comm comm, own;
    uint64_t out[LARGE / 8], in[LARGE / 8];
};

static int next, previous;
static double seconds;
static MPI_Op calling_sum;

/* Long enough, now and then, for those who wait to fall asleep. */
static void dawdle(int round) {
    uint64_t random = scramble(round * size + rank);
    if (random % 8 == 0) usleep(random / 8 % 600);
}

static void blocks(struct worker *me, int round) {
    int bytes = round % 16 ? 8 << round % 12 : LARGE;
    fill(me->out, bytes, round);
    if (rank == 0) MPI_Ssend(me->out, bytes, MPI_BYTE, next, 0, me->comm);
    MPI_Recv(me->in, bytes, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, me->comm, NO_STATUS);
    dawdle(round);
    if (rank != 0) MPI_Send(me->in, bytes, MPI_BYTE, next, 0, me->comm);
    CHECK(is_filled(me->in, bytes, round));
}

static void tests(struct worker *me, int round) {
    int got, found, done;
    MPI_Request requests[2];
    MPI_Message message;
    MPI_Issend(&round, 1, MPI_INT, next, 0, me->comm, &requests[0]);
    do MPI_Improbe(previous, 0, me->comm, &found, &message, NO_STATUS), dawdle(rand());
    while (!found);
    MPI_Imrecv(&got, 1, MPI_INT, &message, &requests[1]);
    do MPI_Testall(2, requests, &done, MPI_STATUSES_IGNORE), dawdle(rand());
    while (!done);
    CHECK(got == round);
}

/* A cancel races with the message, which must arrive once either way. */
static void cancels(struct worker *me, int round) {
    int got = -1, cancelled;
    MPI_Request request;
    MPI_Status status;
    MPI_Irecv(&got, 1, MPI_INT, previous, 0, me->comm, &request);
    MPI_Send(&round, 1, MPI_INT, next, 0, me->comm);
    dawdle(round);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(got == (cancelled ? -1 : round));
    if (cancelled) MPI_Recv(&got, 1, MPI_INT, previous, 0, me->comm, NO_STATUS);
    CHECK(got == round);
}

static void *wait_for(void *request) {
    MPI_Wait(request, NO_STATUS);
    return NULL;
}

static int query(void *state, MPI_Status *status) { return MPI_SUCCESS; }
static int release(void *state) { return MPI_SUCCESS; }
static int cancel(void *state, int is_complete) { return MPI_SUCCESS; }

/* A wait is ended by another thread of the same rank, with no traffic to wake it. */
static void wakes(struct worker *me, int round) {
    MPI_Request request, copy;
    pthread_t waiter;
    if (round % 3 == 0) MPI_Grequest_start(query, release, cancel, NULL, &request);
    else MPI_Irecv(NULL, 0, MPI_INT, 0, 0, me->own, &request);
    copy = request;
    CHECK(pthread_create(&waiter, NULL, wait_for, &request) == 0);
    usleep(scramble(round) % 500);
    if (round % 3 == 0) MPI_Grequest_complete(copy);
    if (round % 3 == 1) MPI_Cancel(&copy);
    if (round % 3 == 2) MPI_Ssend(NULL, 0, MPI_INT, 0, 0, me->own);
    pthread_join(waiter, NULL);
}

static void makes_communicators(struct worker *me, int round) {
    MPI_Comm copy, reversed;
    MPI_Request request;
    int first = rank;
    MPI_Comm_idup(me->comm, &copy, &request);
    dawdle(round);
    MPI_Wait(&request, NO_STATUS);
    MPI_Comm_split(copy, 0, -rank, &reversed);
    MPI_Comm_free(&copy);
    MPI_Bcast(&first, 1, MPI_INT, 0, reversed);
    CHECK(first == size - 1);
    MPI_Comm_free(&reversed);
}

/* Any thread may run it, so its messages have a tag of their own. */
static void add_through_mpi(void *from, void *into, int *count, MPI_Datatype *type) {
    static _Atomic int calls;
    int tag = calls++, terms[*count];
    MPI_Sendrecv(from, *count, *type, rank, tag, terms, *count, *type, rank, tag, WORLD, NO_STATUS);
    dawdle(tag);
    MPI_Reduce_local(terms, into, *count, *type, MPI_SUM);
}

static void reduces(struct worker *me, int round) {
    int sum = round + rank;
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, calling_sum, me->comm);
    CHECK(sum == size * round + size * (size - 1) / 2);
}

static const struct kind {
    const char *name;
    void (*round)(struct worker *, int);
} KINDS[] = {CASE(blocks), CASE(tests), CASE(cancels), CASE(wakes), CASE(makes_communicators), CASE(reduces)};

static void *work(void *worker) {
    struct worker *me = worker;
    double end = MPI_Wtime() + seconds;
    for (int round = 0, goes_on = 1; goes_on; round++) {
        double start = MPI_Wtime();
        me->kind->round(me, round);
        goes_on = start < end || round < 20;
        if (round % 4 == 0) MPI_Bcast(&goes_on, 1, MPI_INT, 0, me->comm);
        else goes_on = 1;
        double took = MPI_Wtime() - start;
        if (took > STALL) printf("rank %d: round %d of %s took %.2f s\n", rank, round, me->kind->name, took);
    }
    return NULL;
}

static void run_together(struct worker *workers, int count) {
    MPI_Barrier(WORLD);
    for (int i = 0; i < count; i++) CHECK(pthread_create(&workers[i].thread, NULL, work, &workers[i]) == 0);
    for (int i = 0; i < count; i++) pthread_join(workers[i].thread, NULL);
}

int main(int argc, char **argv) {
    static struct worker workers[COPIES * COUNT(KINDS)];
    join(MPI_THREAD_MULTIPLE);
    next = (rank + 1) % size, previous = (rank + size - 1) % size;
    seconds = atof(argv[1]) / (COUNT(KINDS) + 1);
    MPI_Op_create(add_through_mpi, 1, &calling_sum);
    for (int i = 0; i < COUNT(workers); i++) {
        workers[i].kind = &KINDS[i / COPIES];
        MPI_Comm_dup(WORLD, &workers[i].comm);
        MPI_Comm_dup(MPI_COMM_SELF, &workers[i].own);
    }
    for (int i = 0; i < COUNT(workers); i += COPIES) run_together(&workers[i], COPIES);
    run_together(workers, COUNT(workers));
    return MPI_Finalize();
}
