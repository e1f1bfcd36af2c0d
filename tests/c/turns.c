/* Two ranks work in turns of 0.25 ms. Under a CPU quota, the one that waits must sleep. */
#include "job.h"

#include <sys/resource.h>

enum { TURNS = 1000, TURN_NANOSECONDS = 250000 };

static long cpu_nanoseconds(void) {
    struct timespec now;
    CHECK(clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now) == 0);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

static long sleeps(void) {
    struct rusage usage;
    CHECK(getrusage(RUSAGE_SELF, &usage) == 0);
    return usage.ru_nvcsw;
}

static void take_turns(MPI_Comm comm, int peer, int is_first) {
    long slept = -sleeps(), spent = -cpu_nanoseconds();
    for (int turn = 0; turn < TURNS; turn++) {
        if (turn || !is_first) OK(MPI_Recv(NULL, 0, MPI_BYTE, peer, 0, comm, NO_STATUS));
        for (long end = cpu_nanoseconds() + TURN_NANOSECONDS; cpu_nanoseconds() < end;) {}
        if (turn + 1 < TURNS || is_first) OK(MPI_Send(NULL, 0, MPI_BYTE, peer, 0, comm));
    }
    slept += sleeps(), spent += cpu_nanoseconds();
    /* Spinning would double the time. Ranks that land on one CPU hand it over without sleeping. */
    int is_thrifty = slept > TURNS * 3 / 4 || spent < TURNS * TURN_NANOSECONDS * 8L / 5;
    printf("%s: %ld sleeps and %ld ms of CPU\n", is_thrifty ? "ok" : "wasteful", slept, spent / 1000000);
    CHECK(is_thrifty);
}

static void one_job(void) { take_turns(WORLD, !rank, !rank); }

static void two_jobs(void) {
    MPI_Comm other;
    OK(MPI_Comm_get_parent(&other));
    int is_parent = other == MPI_COMM_NULL;
    char *arguments[] = {"two_jobs", NULL};
    if (is_parent) OK(MPI_Comm_spawn("./turns", arguments, 1, MPI_INFO_NULL, 0, WORLD, &other, MPI_ERRCODES_IGNORE));
    take_turns(other, 0, is_parent);
    OK(MPI_Comm_disconnect(&other));
}

MAIN(MPI_THREAD_SINGLE, CASE(one_job), CASE(two_jobs))
