/* Messages over verbs. Unless a case says otherwise, it has two ranks. */
#include "../c/job.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "../c/allocator.h"

/* Long enough to be read in place. */
#define LARGE (MIB + 4 * KIB)

static char *mapped(void *at, size_t bytes) {
    void *memory = mmap(at, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0), -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

static char *registered(size_t bytes) {
    char *memory;
    OK(MPI_Alloc_mem(bytes, MPI_INFO_NULL, &memory));
    return memory;
}

/* Bytes that are the same on all ranks. */
static char *pattern(char *memory, size_t bytes, uint64_t seed) {
    fill((uint64_t *)memory, bytes, seed);
    return memory;
}

static long pinned(void) {
    long kib = -1;
    char line[256];
    FILE *file = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, file) && sscanf(line, "VmPin: %ld", &kib) != 1) {}
    fclose(file);
    return kib * KIB;
}

/* Sends from `sender`'s `source` into the other's `target`, which has room for one byte more. */
static void pass(int sender, const char *source, char *target, long bytes) {
    MPI_Status status;
    int count;
    if (rank == sender) {
        OK(MPI_Send(source, bytes, MPI_BYTE, !rank, 0, WORLD));
        return;
    }
    target[bytes] = 99;
    OK(MPI_Recv(target, bytes, MPI_BYTE, !rank, 0, WORLD, &status));
    OK(MPI_Get_count(&status, MPI_BYTE, &count));
    CHECK(count == bytes && memcmp(source, target, bytes) == 0 && target[bytes] == 99);
}

/* Each size starts at another place, so that no target holds the right bytes beforehand. */
static void pass_sizes(const char *source, char *target, long first, long last) {
    static int turn;
    for (long bytes = first; bytes <= last; bytes++, turn++) pass(turn % 2, source + turn % 509, target + turn % 7, bytes);
}

/* Around each threshold, up to as many MiB as the option says. */
static void sizes(void) {
    long most = atol(option) * MIB;
    char *source = pattern(mapped(NULL, most + KIB), most + KIB, 1), *target = mapped(NULL, most + KIB);
    pass_sizes(source, target, 0, 260);                       /* inline, whatever the header */
    pass_sizes(source, target, 4 * KIB - 22, 4 * KIB - 18);   /* one packet */
    pass_sizes(source, target, 16 * KIB - 1, 16 * KIB + 66);  /* one frame, and one piece */
    pass_sizes(source, target, MIB - 1, MIB + 1);             /* read in place */
    pass_sizes(source, target, 8 * MIB, 8 * MIB + 1);         /* Soft-RoCE's largest message */
    pass_sizes(source, target, most, most);
}

static void buffers(void) {
    char *plain = pattern(mapped(NULL, 2 * LARGE), 2 * LARGE, 2), *target = mapped(NULL, 2 * LARGE);
    char *kept = pattern(registered(2 * LARGE), 2 * LARGE, 2), *kept_target = registered(2 * LARGE);
    char *sources[] = {plain, kept}, *targets[] = {target, kept_target};
    for (int kinds = 0; kinds < 4; kinds++) {
        pass_sizes(sources[kinds / 2], targets[kinds % 2], 32 * KIB - 1, 32 * KIB + 1);
        pass_sizes(sources[kinds / 2] + 4000, targets[kinds % 2] + 4090, LARGE, LARGE);
    }

    /* Read-only: private pages, and a shared file that not even the kernel may write. */
    char name[] = "/tmp/dunlin-verbs-XXXXXX";
    int file = mkstemp(name);
    CHECK(write(file, plain + 1, LARGE) == LARGE && mprotect(plain, 2 * LARGE, PROT_READ) == 0);
    char *shared = mmap(NULL, LARGE, PROT_READ, MAP_SHARED, open(name, O_RDONLY), 0);
    CHECK(shared != MAP_FAILED && unlink(name) == 0);
    pass(0, plain, target, LARGE);
    pass(0, shared, target, LARGE);

    /* Every other word, at the sender, the receiver or both. */
    MPI_Datatype strided;
    long words = LARGE / 8;
    OK(MPI_Type_vector(words, 1, 2, MPI_UINT64_T, &strided));
    OK(MPI_Type_commit(&strided));
    for (int kinds = 1; kinds < 4; kinds++) {
        int from = 1 + kinds / 2, to = 1 + kinds % 2, is_strided = (rank ? to : from) == 2;
        MPI_Datatype type = is_strided ? strided : MPI_UINT64_T;
        uint64_t *in = memset(target, 0, 2 * LARGE), *out = (uint64_t *)kept;
        if (rank == 0) OK(MPI_Send(out, is_strided ? 1 : words, type, 1, 0, WORLD));
        else OK(MPI_Recv(in, is_strided ? 1 : words, type, 0, 0, WORLD, NO_STATUS));
        for (long i = 0; rank == 1 && i < words; i++) CHECK(in[i * to] == out[i * from] && (to == 1 || !in[2 * i + 1]));
    }
}

/* The same addresses get other pages between messages, at both ends. Nothing stays pinned. */
static void remapped(void) {
    OK(MPI_Barrier(WORLD));
    char *source = mapped(NULL, 2 * LARGE), *target = mapped(NULL, 2 * LARGE);
    long before = pinned();
    for (int round = 0; round < 3; round++) {
        CHECK(munmap(source, 2 * LARGE) == 0 && munmap(target, 2 * LARGE) == 0);
        pass(0, pattern(mapped(source, 2 * LARGE), LARGE, round), mapped(target, 2 * LARGE), LARGE);
        CHECK(pinned() == before);

        char *block = registered(2 * LARGE + 8);
        pass(0, pattern(block, LARGE, 10 + round), block + LARGE, LARGE);
        CHECK(pinned() >= before + 2 * LARGE);
        OK(MPI_Free_mem(block));
        CHECK(pinned() == before);
    }
}

/* Children come and go while the card holds the sender's buffer, the receiver's, and the pools. */
static void forks(void) {
    char *source = pattern(zeroed(LARGE), LARGE, 3), *target = registered(LARGE + 1);
    pass(0, source, target, LARGE);
    for (int round = 0; round < 2; round++) {
        MPI_Request request;
        pattern(source, LARGE, 4 + round);
        OK(MPI_Barrier(WORLD));
        if (rank == 0) OK(MPI_Isend(source, LARGE, MPI_BYTE, 1, 0, WORLD, &request));
        pid_t child = fork();
        if (child == 0) {
            int is_whole = is_filled((uint64_t *)source, LARGE, 4 + round);
            memset(source, 0, LARGE), memset(target, 0, LARGE);
            exit(MPI_Free_mem(target) != MPI_SUCCESS || !is_whole);
        }
        int status;
        CHECK(waitpid(child, &status, 0) == child && status == 0);
        CHECK(system("! ls -l /proc/self/fd/ | grep -E 'infiniband|uverbs'") == 0);
        /* If the fork had parted the process from its pinned pages, this would. */
        memset(target, 1, LARGE);
        OK(MPI_Barrier(WORLD));
        if (rank == 1) OK(MPI_Irecv(target, LARGE, MPI_BYTE, 0, 0, WORLD, &request));
        OK(MPI_Wait(&request, NO_STATUS));
        CHECK(rank == 0 || memcmp(source, target, LARGE) == 0);
    }
}

/* All other ranks send 4.5 MB while rank 0 dawdles. It grows by fewer MiB than the option says. */
static void flood(void) {
    enum { EACH = 1500, WORDS = 256 };
    uint64_t message[WORDS];
    int *next = zeroed(size * sizeof *next);
    OK(MPI_Barrier(WORLD));
    long before = resident(), pinned_before = pinned();
    for (int i = 0; rank > 0 && i < EACH; i++) {
        fill(message, sizeof message, rank * EACH + i);
        OK(MPI_Send(message, i % 2 ? WORDS : 1, MPI_UINT64_T, 0, 0, WORLD));
    }
    for (int i = 0; rank == 0 && i < EACH * (size - 1); i++) {
        MPI_Status status;
        if (i % 1000 == 0) usleep(500000);
        OK(MPI_Recv(message, WORDS, MPI_UINT64_T, MPI_ANY_SOURCE, 0, WORLD, &status));
        int number = next[status.MPI_SOURCE]++;
        CHECK(is_filled(message, number % 2 ? sizeof message : 8, status.MPI_SOURCE * EACH + number));
    }
    CHECK(resident() - before < atol(option) * MIB && pinned() - pinned_before <= 256 * KIB);
}

/* A rank that waits takes next to no processor time. */
static void sleeps(void) {
    OK(MPI_Barrier(WORLD));
    double started = seconds_on(CLOCK_MONOTONIC), used = seconds_on(CLOCK_PROCESS_CPUTIME_ID);
    if (rank == 1) sleep(2);
    OK(MPI_Barrier(WORLD));
    CHECK(seconds_on(CLOCK_PROCESS_CPUTIME_ID) - used < (seconds_on(CLOCK_MONOTONIC) - started) / 2);
}

/* Reads in place between registered blocks, once their windows exist. */
static void in_place(void) {
    char *source = pattern(registered(LARGE), LARGE, 5), *target = registered(LARGE + 1);
    pass_sizes(source, target, 40 * KIB, 40 * KIB + 1);
    long before = allocations;
    pass_sizes(source, target, 40 * KIB, 40 * KIB + 99);
    pass_sizes(source, target, MIB, MIB + 1);
    CHECK(allocations == before);
    OK(MPI_Barrier(WORLD));
}

static void print_and_end(int error) {
    char text[MPI_MAX_ERROR_STRING];
    int length;
    CHECK(error != MPI_SUCCESS);
    OK(MPI_Error_string(error, text, &length));
    printf("%s\n", text);
    fflush(stdout);
    MPI_Abort(WORLD, 42);
}

/* Rank 1 is killed, with a message offered each way and its buffers full. A shell keeps the launcher from knowing. */
static void killed(void) {
    char *source = registered(LARGE), *target = zeroed(LARGE);
    MPI_Request offer, receive;
    int error, process = getpid();
    OK(MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN));
    OK(MPI_Bcast(&process, 1, MPI_INT, 1, WORLD));
    OK(MPI_Isend(source, LARGE, MPI_BYTE, !rank, 1, WORLD, &offer));
    OK(MPI_Barrier(WORLD));
    if (rank == 1) pause();
    OK(MPI_Irecv(target, 1, MPI_BYTE, 1, 2, WORLD, &receive));
    if (fork() == 0) sleep(1), _exit(kill(process, SIGKILL));
    while ((error = MPI_Send(source, 8, MPI_BYTE, 1, 3, WORLD)) == MPI_SUCCESS) {}
    CHECK(MPI_Wait(&offer, NO_STATUS) != MPI_SUCCESS && MPI_Wait(&receive, NO_STATUS) != MPI_SUCCESS);
    CHECK(MPI_Recv(target, LARGE, MPI_BYTE, 1, 1, WORLD, NO_STATUS) != MPI_SUCCESS);
    print_and_end(error);
}

/* The command in the option cuts the card's network, and leaves TCP's. */
static void cut(void) {
    OK(MPI_Barrier(WORLD));
    if (rank == 0) {
        CHECK(system(option) == 0);
        MPI_Ssend(NULL, 0, MPI_BYTE, 1, 0, WORLD);
    }
    pause();
}

MAIN(MPI_THREAD_SINGLE, CASE(sizes), CASE(buffers), CASE(remapped), CASE(forks), CASE(flood), CASE(sleeps),
     CASE(in_place), CASE(killed), CASE(cut))
