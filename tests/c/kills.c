/* kills SEED [HOST]: mixed work, in which one to three ranks are killed at moments that the seed chooses, from before
 * MPI_Init to the middle of a recovery. Ranks on HOST expect to be cut off. Every survivor prints the same line. */
#include "job.h"

#include <mpi-ext.h>
#include <signal.h>

#define WORDS (96 * KIB)
#define TRY(call)                              \
    do {                                       \
        if (!has_succeeded(call)) return 0;    \
    } while (0)

enum moment { NEVER, AT_START, AT_WORK, IN_RECOVERY, IN_SPAWN, AT_END };

static uint64_t seed, *sent, *received;
static enum moment doom;
static int is_cut_off, first_size, replaces, has_disagreed;
static long step;
static MPI_Comm comm;

static uint64_t draw(uint64_t what, uint64_t bound) { return scramble(scramble(seed) + what) % bound; }

/* The first victim needs no earlier death. */
static enum moment doom_of(int own) {
    for (int victim = 0, victims = 1 + draw(1, 3); victim < victims; victim++) {
        if ((int)((draw(2, first_size) + victim * (1 + draw(3, 2))) % first_size) != own) continue;
        static const enum moment moments[] = {AT_START, AT_WORK, AT_WORK, IN_RECOVERY, IN_RECOVERY, IN_SPAWN, AT_END};
        enum moment moment = moments[draw(10 + victim, victim ? COUNT(moments) : 3)];
        return moment == IN_SPAWN && !replaces ? IN_RECOVERY : moment;
    }
    return NEVER;
}

static void reach(enum moment moment, long most_microseconds) {
    static int is_set;
    if (doom != moment || is_set++) return;
    timer_t timer;
    long delay = 1 + draw(100 + getpid(), 1000 * most_microseconds);
    CHECK(!timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL}, &timer));
    CHECK(!timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = delay}, NULL));
}

static int has_succeeded(int code) {
    int class, length;
    char text[MPI_MAX_ERROR_STRING];
    OK(MPI_Error_class(code, &class));
    if (!class || class == MPIX_ERR_PROC_FAILED || class == MPIX_ERR_REVOKED) return !class;
    OK(MPI_Error_string(code, text, &length));
    fprintf(stderr, "failed in step %ld: %s\n", step, text);
    MPI_Abort(WORLD, 1);
    return 0;
}

static int all_say(MPI_Comm among, int flag) { return has_succeeded(MPIX_Comm_agree(among, &flag)) && flag; }

static int ring(size_t bytes, int is_wild) {
    int left = (rank + size - 1) % size;
    fill(sent, bytes, step * 64 + rank);
    TRY(MPI_Sendrecv(sent, bytes, MPI_BYTE, (rank + 1) % size, step % 1000, received, bytes, MPI_BYTE,
                     is_wild ? MPI_ANY_SOURCE : left, step % 1000, comm, NO_STATUS));
    CHECK(is_filled(received, bytes, step * 64 + left));
    return 1;
}

static int sum(int words) {
    for (int i = 0; i < words; i++) sent[i] = step + i + rank;
    TRY(MPI_Allreduce(sent, received, words, MPI_UINT64_T, MPI_SUM, comm));
    for (int i = 0; i < words; i++) CHECK(received[i] == (uint64_t)(step + i) * size + size * (size - 1) / 2);
    return 1;
}

static int transpose(int words) {
    for (int to = 0; to < size; to++) fill(sent + to * words, 8 * words, step * 4096 + rank * 64 + to);
    TRY(MPI_Alltoall(sent, words, MPI_UINT64_T, received, words, MPI_UINT64_T, comm));
    for (int from = 0; from < size; from++) CHECK(is_filled(received + from * words, 8 * words, step * 4096 + from * 64 + rank));
    return 1;
}

/* No rank may use the half unless all have it. One that has failed meets this agreement with that of `main`. */
static int split(void) {
    MPI_Comm half;
    int count = 1;
    TRY(MPI_Comm_split(comm, rank % 2, 0, &half));
    has_disagreed = !all_say(comm, 1);
    int is_well = !has_disagreed && has_succeeded(MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_INT, MPI_SUM, half));
    CHECK(!is_well || count == (size + 1 - rank % 2) / 2);
    OK(MPI_Comm_free(&half));
    return is_well;
}

static int count_in(MPI_Win win, const long *own) {
    static const long one = 1;
    TRY(MPI_Win_fence(MPI_MODE_NOSUCCEED, win));
    for (int turn = 0; turn < size; turn++) {
        int target = (rank + turn) % size;
        TRY(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, win));
        TRY(MPI_Accumulate(&one, 1, MPI_LONG, target, 0, 1, MPI_LONG, MPI_SUM, win));
        TRY(MPI_Win_unlock(target, win));
    }
    TRY(MPI_Win_fence(MPI_MODE_NOSUCCEED, win));
    CHECK(*own == size);
    return 1;
}

static int window(void) {
    MPI_Win win;
    long *own;
    TRY(MPI_Win_allocate(sizeof *own, sizeof *own, MPI_INFO_NULL, comm, &own, &win));
    OK(MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN));
    *own = 0;
    int is_well = count_in(win, own);
    if (!is_well) OK(MPIX_Comm_revoke(comm));
    is_well &= has_succeeded(MPI_Win_free(&win));
    CHECK(win == MPI_WIN_NULL);
    return is_well;
}

/* Sets `doomed` to the number of ranks that are yet to die. All but a newcomer must be at the same step. */
static int work(int *doomed) {
    long most[2] = {step, step < 0 ? INT32_MIN : -step};
    OK(MPI_Comm_rank(comm, &rank));
    OK(MPI_Comm_size(comm, &size));
    TRY(MPI_Allreduce(MPI_IN_PLACE, most, 2, MPI_LONG, MPI_MAX, comm));
    CHECK(most[0] == -most[1]);
    step = most[0];
    for (int turn = 0; turn < 3; turn++) {
        int words = draw(1000 + 6 * step + turn, 3) ? 4 : WORDS, kind = draw(1003 + 6 * step + turn, 6);
        if (!(kind < 2 ? ring(8 * words, kind) : kind == 2 ? sum(words) : kind == 3 ? transpose(words / 16 + 1) : kind == 4 ? split() : window()))
            return 0;
    }
    TRY(MPI_Allreduce(&(int){is_cut_off || (doom != NEVER && doom != AT_END)}, doomed, 1, MPI_INT, MPI_SUM, comm));
    return 1;
}

/* Both sides call it, and both learn whether all have the result. */
static int merge(MPI_Comm across, MPI_Comm *merged) {
    int is_well = has_succeeded(MPI_Intercomm_merge(across, step < 0, merged));
    if (!is_well) OK(MPIX_Comm_revoke(across));
    int is_far_well = all_say(across, is_well), are_all_well = all_say(across, is_far_well) && is_far_well;
    /* A death during the second agreement fails it for all. */
    if (is_well && !are_all_well) OK(MPI_Comm_free(merged));
    OK(MPI_Comm_free(&across));
    return are_all_well;
}

static void recover(char **argv) {
    MPI_Comm next, across;
    reach(IN_RECOVERY, 400);
    OK(MPIX_Comm_shrink(comm, &next));
    OK(MPI_Comm_free(&comm));
    comm = next;
    OK(MPI_Comm_size(comm, &size));
    if (!replaces || size == first_size || step < 0) return;
    reach(IN_SPAWN, 20000);
    int has_spawned = !MPI_Comm_spawn(argv[0], argv + 1, 1, MPI_INFO_NULL, 0, comm, &across, MPI_ERRCODES_IGNORE);
    if (!has_spawned) OK(MPIX_Comm_revoke(comm));
    if (!all_say(comm, has_spawned)) {
        OK(MPIX_Comm_revoke(comm));
        if (has_spawned) OK(MPIX_Comm_revoke(across) || MPI_Comm_free(&across));
    } else if (merge(across, &next)) {
        OK(MPI_Comm_free(&comm));
        comm = next;
    }
}

int main(int argc, char **argv) {
    char host[256];
    MPI_Comm parent;
    seed = atol(argv[1]), replaces = draw(0, 4) == 0, first_size = getenv("PMI_SPAWNED") ? 0 : atoi(getenv("PMI_SIZE"));
    CHECK(!gethostname(host, sizeof host));
    is_cut_off = argc > 2 && strcmp(argv[2], host) == 0;
    doom = first_size ? doom_of(atoi(getenv("PMI_RANK"))) : NEVER;
    sent = zeroed(8 * WORDS), received = zeroed(8 * WORDS);
    reach(AT_START, 4000);
    init_with_errors_returned();
    OK(MPI_Comm_get_parent(&parent));
    if (parent == MPI_COMM_NULL) {
        OK(MPIX_Comm_shrink(WORLD, &comm));
        /* A rank that waits for a recovery gets one. */
        OK(MPI_Comm_size(comm, &size));
        if (size < first_size) OK(MPIX_Comm_revoke(comm));
        puts("up"), fflush(stdout);
    } else {
        step = -1;
        OK(MPI_Comm_set_errhandler(parent, MPI_ERRORS_RETURN));
        if (!merge(parent, &comm)) return MPI_Finalize();
    }
    reach(AT_WORK, 10000);
    for (int doomed = 1; doomed;) {
        int is_well = work(&doomed);
        if (!is_well) OK(MPIX_Comm_revoke(comm));
        if (!has_disagreed && all_say(comm, is_well)) step++;
        else doomed = 1, has_disagreed = 0, recover(argv);
    }
    printf("ok after %ld steps on %d ranks\n", step, size), fflush(stdout);
    reach(AT_END, 300);
    return MPI_Finalize();
}
