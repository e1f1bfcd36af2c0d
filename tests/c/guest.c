/* The library in a process that forks, takes signals and lives in a sandbox. */
#include "job.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>

static void pass_around(size_t bytes) {
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    uint64_t *out = zeroed(bytes), *in = zeroed(bytes);
    fill(out, bytes, rank);
    MPI_Sendrecv(out, bytes, MPI_BYTE, next, 0, in, bytes, MPI_BYTE, previous, 0, WORLD, NO_STATUS);
    CHECK(is_filled(in, bytes, previous));
    MPI_Bcast(out, bytes, MPI_BYTE, 0, WORLD);
    CHECK(is_filled(out, bytes, 0));
    free(out), free(in);
}

#define REFUSE(call) \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM)

static void enter_sandbox(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), REFUSE(SYS_process_vm_readv), REFUSE(SYS_process_vm_writev),
        REFUSE(SYS_membarrier), REFUSE(SYS_io_uring_setup), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT(rules), rules}) == 0);
    CHECK(syscall(SYS_membarrier, 0, 0, 0) == -1 && errno == EPERM);
}

/* The filter comes before MPI_Init, or "late": after the fast paths have been used, and on one rank only. */
static void sandbox(void) {
    int is_late = strcmp(option, "late") == 0;
    if (!is_late) enter_sandbox();
    join(MPI_THREAD_SINGLE);
    if (is_late) pass_around(4 * MIB);
    if (is_late && rank == 0) enter_sandbox();
    for (int sleeper = 0; sleeper < size; sleeper++) {
        if (rank != sleeper) usleep(5000);
        MPI_Barrier(WORLD);
    }
    pass_around(64 * MIB);
}

static void children(void) {
    join(MPI_THREAD_SINGLE);
    uint64_t *data = zeroed(4 * MIB);
    MPI_Request request;
    if (rank == 0) fill(data, 4 * MIB, 7);
    MPI_Ibcast(data, 4 * MIB, MPI_BYTE, 0, WORLD, &request);
    int status;
    pid_t child = fork();
    if (child == 0) memset(data, 0, 4 * MIB), exit(5);
    CHECK(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 5);
    CHECK(WEXITSTATUS(system("exit 6")) == 6);
    MPI_Wait(&request, NO_STATUS);
    CHECK(is_filled(data, 4 * MIB, 7));
    pass_around(4 * MIB);
}

static int entries(const char *path, void (*check)(int)) {
    int count = 0;
    DIR *folder = opendir(path);
    for (struct dirent *entry; (entry = readdir(folder));)
        if (entry->d_name[0] != '.' && ++count && check) check(atoi(entry->d_name));
    closedir(folder);
    return count;
}

static void check_descriptor(int descriptor) {
    int family = AF_UNIX, listens = 0;
    if (descriptor <= 2) return;
    CHECK(fcntl(descriptor, F_GETFD) & FD_CLOEXEC);
    getsockopt(descriptor, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){sizeof family});
    getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens});
    CHECK(strcmp(option, "tcp") == 0 || (family == AF_UNIX && !listens));
}

/* No port, thread or signal handler, no descriptor for a child to inherit, and none left afterwards. */
static void traces(void) {
    struct sigaction before[32] = {0}, after;
    for (int signal = 1; signal < 32; signal++) sigaction(signal, NULL, &before[signal]);
    int descriptors = entries("/proc/self/fd", NULL);
    join(MPI_THREAD_MULTIPLE);
    pass_around(4 * MIB);
    entries("/proc/self/fd", check_descriptor);
    CHECK(entries("/proc/self/task", NULL) == 1);
    for (int signal = 1; signal < 32; signal++)
        CHECK(sigaction(signal, NULL, &after) == 0 && after.sa_handler == before[signal].sa_handler);
    MPI_Finalize();
    CHECK(entries("/proc/self/fd", NULL) <= descriptors);
    exit(0);
}

static void tick(int signal) {}

/* A profiler's timer interrupts every system call, from MPI_Init to MPI_Finalize. */
static void interruptions(void) {
    CHECK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = tick}, NULL) == 0);
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL) == 0);
    join(MPI_THREAD_SINGLE);
    for (size_t bytes = 8; bytes < 8 * MIB; bytes *= 2) pass_around(bytes);
}

int main(int argc, char **argv) {
    const struct test_case cases[] = {CASE(sandbox), CASE(children), CASE(traces), CASE(interruptions)};
    run_case(argc, argv, cases, COUNT(cases));
    return MPI_Finalize();
}
