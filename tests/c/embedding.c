/* The calls of mpix.h. No case runs under a launcher. */
#include "job.h"

#include <errno.h>
#include <mpix.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

static void find_place(int ranks) {
    OK(MPI_Comm_rank(WORLD, &rank));
    OK(MPI_Comm_size(WORLD, &size));
    int sum;
    OK(MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, WORLD));
    CHECK(size == ranks && sum == ranks * (ranks - 1) / 2);
}

static void fork_ranks(int ranks) {
    int provided;
    if (MPIX_Init_forked(ranks, MPI_THREAD_MULTIPLE, &provided)) MPI_Barrier(WORLD); /* It tells why. */
    CHECK(provided == MPI_THREAD_MULTIPLE);
    find_place(ranks);
}

/* The ranks get the program's signal arrangements and none of its unwritten output. */
static void inherits(void) {
    printf("once\n");
    signal(SIGCHLD, SIG_IGN);
    fork_ranks(5);
    sigset_t blocked;
    CHECK(sigprocmask(SIG_BLOCK, NULL, &blocked) == 0 && !sigismember(&blocked, SIGTERM));
    CHECK(signal(SIGCHLD, SIG_DFL) == SIG_IGN);
    OK(MPI_Finalize());
}

/* The others are outside MPI, so only their parent can end them. They hold the test's pipes until it does. */
static void fails(void) {
    int is_stubborn = !strcmp(option, "stubborn");
    if (is_stubborn) signal(SIGTERM, SIG_IGN);
    fork_ranks(3);
    OK(MPI_Barrier(WORLD));
    if (rank == 1) {
        if (!strcmp(option, "exit") || is_stubborn) exit(7);
        if (!strcmp(option, "signal")) raise(SIGKILL);
        if (!strcmp(option, "parent")) kill(getppid(), SIGKILL);
        if (!strcmp(option, "error")) MPI_Send(NULL, 0, MPI_INT, 3, 0, WORLD);
        if (!strncmp(option, "abort", 5)) MPI_Abort(WORLD, atoi(option + 5));
    }
    for (;;) pause();
}

static void fork_and_be_told_to_end(int ranks) {
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGTERM);
    CHECK(sigprocmask(SIG_BLOCK, &stop, NULL) == 0);
    fork_ranks(ranks);
    if (rank == 0) kill(getppid(), SIGTERM);
    CHECK(sigwait(&stop, &(int){0}) == 0);
}

static void stops(void) {
    fork_and_be_told_to_end(3);
    OK(MPI_Barrier(WORLD));
    OK(MPI_Finalize());
}

/* One rank goes at once, and the other needs longer than a failed job is given. */
static void saves(void) {
    fork_and_be_told_to_end(2);
    if (rank == 1) sleep(3), puts("saved");
    exit(7);
}

static void *rest(void *unused) {
    pause();
    return unused;
}

static void threaded(void) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, rest, NULL) == 0);
    fork_ranks(2);
}

static void no_ranks(void) { fork_ranks(0); }

static void too_early(void) {
    OK(MPI_Init(NULL, NULL));
    MPIX_Event_progress();
}

/* Status 0 gives the parent no reason to end the job, so rank 0 must find out for itself. */
static void vanishes(void) {
    fork_ranks(2);
    if (rank == 1) _exit(MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, NO_STATUS));
    OK(MPI_Send(NULL, 0, MPI_INT, 1, 0, WORLD));
    OK(MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN));
    MPI_Request request;
    int has_ended = 0, again, error = MPI_Irecv(NULL, 0, MPI_INT, 1, 0, WORLD, &request);
    struct pollfd events = {.events = POLLIN};
    if (!strcmp(option, "sleeping")) {
        OK(MPIX_Event_fd(&events.fd));
        OK(MPIX_Event_fd(&again));
        CHECK(again == events.fd);
    }
    while (!error && !has_ended) {
        if (events.fd && poll(&events, 1, -1) > 0) OK(MPIX_Event_progress());
        error = MPI_Test(&request, &has_ended, NO_STATUS);
    }
    CHECK(error == MPI_ERR_PROC_ABORTED);
    OK(MPI_Finalize());
}

struct store {
    _Atomic int count;
    struct {
        char key[65], value[MPIX_MAX_RENDEZVOUS_VALUE];
        _Atomic int is_written;
    } entries[64];
};

static int put(void *context, const char *key, const char *value) {
    struct store *store = context;
    int index = store->count++;
    if (index >= COUNT(store->entries) || !strcmp(option, "full")) return ENOSPC;
    strcpy(store->entries[index].key, key);
    strcpy(store->entries[index].value, value);
    store->entries[index].is_written = 1;
    return 0;
}

static int get(void *context, const char *key, char *value) {
    struct store *store = context;
    for (int i = 0; i < COUNT(store->entries); i++)
        if (store->entries[i].is_written && !strcmp(store->entries[i].key, key)) strcpy(value, store->entries[i].value);
    return 0;
}

static void meets(void) {
    void *store = mmap(NULL, sizeof(struct store), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(store != MAP_FAILED);
    MPIX_Rendezvous rendezvous = {0, *option ? 1 : 3, store, put, strcmp(option, "no-get") ? get : NULL};
    while (rendezvous.rank + 1 < rendezvous.size && fork() == 0) rendezvous.rank++;
    int provided, status = 0;
    MPIX_Init_through(&rendezvous, MPI_THREAD_SINGLE, &provided);
    find_place(rendezvous.size);
    CHECK(rank == rendezvous.rank);
    OK(MPI_Finalize());
    wait(&status);
    CHECK(status == 0);
}

int main(int argc, char **argv) {
    const struct test_case cases[] = {CASE(inherits), CASE(fails),     CASE(stops), CASE(saves),    CASE(threaded),
                                      CASE(no_ranks), CASE(too_early), CASE(vanishes), CASE(meets)};
    run_case(argc, argv, cases, COUNT(cases));
}
