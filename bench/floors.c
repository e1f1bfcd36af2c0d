/* What some cases of mpibench.c cost with no MPI: no matching, requests, checks or headers.
 * Usage: floors RANKS CASE...
 *
 * Prints "CASE nanoseconds-per-operation" for the cases that it has a bare form of, and skips the others.
 */
#define _GNU_SOURCE
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { SAMPLES = 5, WINDOW = 64, SLOTS = 4096, PIECE_WORDS = 2048, PIECES = 64, MAX_BYTES = 8 * PIECE_WORDS * PIECES };
static const double SAMPLE_SECONDS = 0.02;

struct slot {
    _Alignas(64) atomic_long number;
    int64_t value;
};

static struct {
    _Alignas(128) atomic_long arrivals;
    _Alignas(128) double seconds;
    pid_t pids[2];
    _Alignas(4096) struct slot rings[2][SLOTS];
    int64_t pieces[2][PIECES][PIECE_WORDS];
} *shared;

static int rank, ranks, crowded;
static long sent, received, meetings;
/* At the same addresses in every rank. */
static _Alignas(4096) int64_t out[2 * MAX_BYTES / 8], in[2 * MAX_BYTES / 8];

static void relax(void) {
    if (crowded) sched_yield();
#ifdef __x86_64__
    else __builtin_ia32_pause();
#endif
}

/* No case gets a lap ahead of its reader, so there is no flow control. */
static void put(int64_t value) {
    struct slot *slot = &shared->rings[rank][++sent % SLOTS];
    slot->value = value;
    atomic_store_explicit(&slot->number, sent, memory_order_release);
}

static int64_t get(void) {
    struct slot *slot = &shared->rings[!rank][++received % SLOTS];
    while (atomic_load_explicit(&slot->number, memory_order_acquire) != received) relax();
    return slot->value;
}

static void meet(void) {
    meetings += ranks;
    atomic_fetch_add(&shared->arrivals, 1);
    while (shared->arrivals < meetings) relax();
}

/* Each case runs one round, and returns the number of operations in it. */
typedef int Case(int size);

static int pingpong(int size) {
    if (rank == 0) put(size), get();
    else put(get());
    return 2;
}

static int stream(int size) {
    for (int w = 0; w < WINDOW; w++)
        if (rank == 0) put(out[w]);
        else in[w] = get();
    if (rank == 0) get();
    else put(size);
    return WINDOW;
}

/* Two copies, which overlap. */
static int strided(int size) {
    for (int sender = 0; sender < 2; sender++)
        for (int piece = 0; piece < size / 8 / PIECE_WORDS; piece++) {
            int64_t *packed = shared->pieces[sender][piece], *column = in + 2 * piece * PIECE_WORDS;
            if (rank == sender) {
                for (int word = 0; word < PIECE_WORDS; word++) packed[word] = column[2 * word];
                put(piece);
            } else {
                get();
                for (int word = 0; word < PIECE_WORDS; word++) column[2 * word] = packed[word];
            }
        }
    return 2;
}

static int barrier(int size) {
    if (ranks == 2) put(size), get();
    else meet();
    return 1;
}

/* One copy of each block: a rank's own by itself, and the other's by the kernel. */
static int alltoall(int size) {
    int words = size / 8;
    struct iovec to = {in + !rank * words, (size_t)size}, from = {out + rank * words, (size_t)size};
    put(size);
    memcpy(in + rank * words, from.iov_base, (size_t)size);
    get();
    if (process_vm_readv(shared->pids[!rank], &to, 1, &from, 1, 0) != size) perror("process_vm_readv"), exit(1);
    return barrier(size);
}

static const struct {
    const char *name;
    Case *run;
    int least_bytes, most_bytes;
} CASES[] = {
    {"pingpong", pingpong, 8, 8},
    {"stream", stream, 8, 8},
    {"strided", strided, 8 * PIECE_WORDS, MAX_BYTES},
    {"barrier", barrier, 8, 8},
    {"alltoall", alltoall, 64 << 10, MAX_BYTES},
};

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* Seconds, as rank 0 saw them. */
static double timed(Case *run, int size, long rounds, int *operations) {
    meet();
    double start = now();
    while (rounds--) *operations = run(size);
    if (rank == 0) shared->seconds = now() - start;
    meet();
    return shared->seconds;
}

static int ascending(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static double median_nanoseconds(Case *run, int size) {
    int operations = 1;
    long rounds = 1;
    while (timed(run, size, rounds, &operations) < SAMPLE_SECONDS) rounds *= 2;
    double samples[SAMPLES];
    for (int s = 0; s < SAMPLES; s++) samples[s] = timed(run, size, rounds, &operations);
    qsort(samples, SAMPLES, sizeof *samples, ascending);
    return samples[SAMPLES / 2] * 1e9 / (double)rounds / operations;
}

/* Deals the ranks out to the cores. */
static void start_ranks(void) {
    for (int next = 1; next < ranks && rank == 0; next++)
        if (fork() == 0) rank = next, prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (rank < 2) shared->pids[rank] = getpid();
    /* Yama lets only ancestors read a process otherwise. */
    prctl(PR_SET_PTRACER, rank ? getppid() : getpid());

    cpu_set_t cores;
    sched_getaffinity(0, sizeof cores, &cores);
    crowded = ranks > CPU_COUNT(&cores);
    int core = -1;
    for (int skipped = rank % CPU_COUNT(&cores); skipped >= 0; skipped -= !!CPU_ISSET(core, &cores)) core++;
    CPU_ZERO(&cores);
    CPU_SET(core, &cores);
    sched_setaffinity(0, sizeof cores, &cores);
}

int main(int argc, char **argv) {
    ranks = argc > 1 ? atoi(argv[1]) : 0;
    if (ranks < 2) return fputs("usage: floors RANKS CASE...\n", stderr), 2;
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED) return perror("mmap"), 1;
    start_ranks();
    memset(out, 1, sizeof out);
    memset(in, 1, sizeof in);

    for (int a = 2; a < argc; a++)
        for (size_t c = 0; c < sizeof CASES / sizeof *CASES; c++) {
            char name[32];
            int size;
            if (sscanf(argv[a], "%31[^:]:%d", name, &size) != 2 || strcmp(name, CASES[c].name)) continue;
            if (size < CASES[c].least_bytes || size > CASES[c].most_bytes) continue;
            if (ranks > 2 && CASES[c].run != barrier) continue;
            double nanoseconds = median_nanoseconds(CASES[c].run, size);
            if (rank == 0) printf("%s %.1f\n", argv[a], nanoseconds);
        }
    while (wait(NULL) > 0) {}
}
