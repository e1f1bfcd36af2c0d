/* Two ranks run a case for some seconds under a filter that traps every system call but getrusage. Each then
 * prints what it has cost. A filter stays for good, so another thread does the printing and the leaving. */
#include "allocations.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <mpix.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

/* Several checks on peers, and longer than a sign of life is trusted for. */
#define SECONDS 4.2

enum { BURST = 40, LARGE = 4 * MIB, LAST = 1 };
static char out[LARGE], in[LARGE], *shared_out, *shared_in;
static _Atomic int trapped = -1, is_over;
static long faults;

static double now(void) { return seconds_on(CLOCK_MONOTONIC_COARSE); }

static void round_of_calls(int round) {
    MPI_Request requests[2 * BURST];
    for (int i = 0; i < BURST; i++) {
        MPI_Irecv(in + 100 * i, 100, MPI_CHAR, i % 2 ? MPI_ANY_SOURCE : !rank, i, WORLD, &requests[i]);
        MPI_Isend(out, i, MPI_CHAR, !rank, i, WORLD, &requests[BURST + i]);
    }
    for (int done = 0; !done;) MPI_Testall(2 * BURST, requests, &done, MPI_STATUSES_IGNORE);
    int bytes = 1 << round % 23;
    MPI_Sendrecv(out, bytes, MPI_CHAR, !rank, 0, in, bytes, MPI_CHAR, !rank, 0, WORLD, NO_STATUS);
    MPI_Allreduce(out, in, bytes, MPI_UINT8_T, MPI_SUM, WORLD);
}

/* Messages of all sizes, and collectives. None has run before, so the first use of each path counts. */
static void traffic(void) {
    double end = now() + SECONDS;
    for (int round = 0, goes_on = 1; goes_on; round++) {
        round_of_calls(round);
        goes_on = now() < end;
        MPI_Bcast(&goes_on, 1, MPI_INT, 0, WORLD);
    }
}

/* Loans of all sizes, read in place or copied out, and ordinary messages read in place. */
static void loans(void) {
    double end = now() + SECONDS;
    for (int round = 0, goes_on = 1; goes_on; round++) {
        int bytes = 1 << round % 21;
        char *loan, *message = in;
        MPI_Request request = MPI_REQUEST_NULL;
        MPIX_Loan_alloc(bytes, &loan);
        memset(loan, round, bytes);
        if (round % 3) MPIX_Loan_send(loan, bytes, !rank, 0, WORLD);
        else MPI_Isend(loan, bytes, MPI_CHAR, !rank, 0, WORLD, &request);
        if (round % 5) MPIX_Loan_recv(&message, !rank, 0, WORLD, NO_STATUS);
        else MPI_Recv(in, bytes, MPI_CHAR, !rank, 0, WORLD, NO_STATUS);
        CHECK(message[0] == (char)round && message[bytes - 1] == (char)round);
        MPI_Wait(&request, NO_STATUS);
        if (round % 3 == 0) MPIX_Loan_free(loan);
        if (round % 5) MPIX_Loan_free(message);
        goes_on = now() < end;
        MPI_Bcast(&goes_on, 1, MPI_INT, 0, WORLD);
    }
}

/* Messages between buffers from MPI_Alloc_mem, where other buffers would be copied by the kernel. */
static void allocated(void) {
    double end = now() + SECONDS;
    for (int round = 0, goes_on = 1; goes_on; round++) {
        int bytes = 1 << round % 23;
        shared_out[bytes - 1] = round;
        MPI_Sendrecv(shared_out, bytes, MPI_CHAR, !rank, 0, shared_in, bytes, MPI_CHAR, !rank, 0, WORLD, NO_STATUS);
        CHECK(shared_in[bytes - 1] == (char)round);
        goes_on = now() < end;
        MPI_Bcast(&goes_on, 1, MPI_INT, 0, WORLD);
    }
}

/* Both poll for a message that is long in coming. */
static void silence(void) {
    MPI_Request request;
    MPI_Irecv(in, 1, MPI_CHAR, MPI_ANY_SOURCE, 0, WORLD, &request);
    int done = 0;
    for (double end = now() + SECONDS; now() < end && !done;) MPI_Test(&request, &done, NO_STATUS);
    MPI_Send(out, 1, MPI_CHAR, !rank, 0, WORLD);
    MPI_Wait(&request, NO_STATUS);
}

/* Both wait for long with a deadline, and then send more than the other takes, while waits give up in between. */
static void deadlines(void) {
    int flag, sent = 0, received = 0, last = -1;
    MPIX_Probe_until(!rank, 0, WORLD, MPI_Wtime() + SECONDS, &flag, NO_STATUS);
    MPI_Request request;
    MPI_Irecv(&last, 1, MPI_INT, !rank, LAST, WORLD, &request);
    for (int round = 0; round < 1000; round++) {
        MPIX_Try_send(out, 1 << round % 21, MPI_CHAR, !rank, 0, WORLD, &flag);
        sent += flag;
        MPIX_Probe_until(!rank, LAST + 1, WORLD, MPI_Wtime() + 1e-5, &flag, NO_STATUS);
    }
    MPI_Send(&sent, 1, MPI_INT, !rank, LAST, WORLD);
    MPIX_Wait_until(&request, MPI_Wtime() + 60, &flag, NO_STATUS);
    while (received++ < last) MPI_Recv(in, LARGE, MPI_CHAR, !rank, 0, WORLD, NO_STATUS);
    MPI_Barrier(WORLD);
}

/* Rank 1 never polls, so its messages are its only sign of life. They go by the inbox, or with `ring` by one. */
static void trickle(void) {
    if (rank == 0) {
        for (MPI_Status status = {0}; status.MPI_TAG != LAST;) MPI_Recv(in, 1, MPI_CHAR, 1, MPI_ANY_TAG, WORLD, &status);
        return;
    }
    for (int i = 0; i < 100 && !strcmp(option, "ring"); i++) MPI_Send(out, 1, MPI_CHAR, 0, 0, WORLD);
    for (double next = now(), end = next + SECONDS; next < end; next += 0.2) {
        while (now() < next) {}
        MPI_Send(out, 1, MPI_CHAR, 0, 0, WORLD);
    }
    MPI_Send(out, 1, MPI_CHAR, 0, LAST, WORLD);
}

static void on_trap(int signal, siginfo_t *info, void *context) {
    trapped = info->si_syscall;
    for (;;) {}
}

static void *report(void *unused) {
    while (!is_over && trapped < 0) usleep(20000);
    if (trapped >= 0) {
        printf("system call %d\n", trapped);
        exit(1);
    }
    printf("no system call, %ld allocations, %ld page faults\n", allocations, faults);
    exit(MPI_Finalize());
}

static long faults_so_far(void) {
    struct rusage usage;
    CHECK(getrusage(RUSAGE_THREAD, &usage) == 0);
    return usage.ru_minflt + usage.ru_majflt;
}

static void trap_system_calls(void) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getrusage, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
    };
    CHECK(sigaction(SIGSYS, &(struct sigaction){.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO}, NULL) == 0);
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT(filter), filter}) == 0);
}

/* The program's own memory is the program's to touch. */
static __attribute__((noinline)) void touch_own_memory(void) {
    extern const char __executable_start, edata;
    volatile char stack[256 * KIB];
    for (int i = 0; i < COUNT(stack); i += KIB) stack[i] = 0;
    memset(out, 1, LARGE);
    memset(in, 1, LARGE);
    for (const char *byte = &__executable_start; byte < &edata; byte += KIB)
        madvise((void *)((uintptr_t)byte & -(uintptr_t)getpagesize()), 1, MADV_POPULATE_READ);
}

int main(int argc, char **argv) {
    const struct test_case cases[] = {CASE(traffic), CASE(loans), CASE(allocated), CASE(silence), CASE(deadlines), CASE(trickle)};
    join(MPI_THREAD_MULTIPLE);
    pthread_t reporter;
    CHECK(size == 2 && pthread_create(&reporter, NULL, report, NULL) == 0);
    OK(MPI_Alloc_mem(LARGE, MPI_INFO_NULL, &shared_out));
    OK(MPI_Alloc_mem(LARGE, MPI_INFO_NULL, &shared_in));
    touch_own_memory();
    /* A rank that is still touching its memory shows no sign of life. */
    OK(MPI_Barrier(WORLD));
    trap_system_calls();
    allocations = 0;
    long before = faults_so_far();
    run_case(argc, argv, cases, COUNT(cases));
    faults = faults_so_far() - before;
    is_over = 1;
    for (;;) {}
}
