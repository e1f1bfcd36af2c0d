/* The calls of ULFM, in a job of at least four ranks that keeps going. */
#include "job.h"

#include <mpi-ext.h>
#include <mpix.h>
#include <signal.h>

#define FAILS(call, class) CHECK(class_of(call) == (class))
#define LARGE (4 * MIB)

static int class_of(int code) {
    int class;
    OK(MPI_Error_class(code, &class));
    return class;
}

static int is_broken(int code) { return class_of(code) == MPIX_ERR_PROC_FAILED || class_of(code) == MPIX_ERR_REVOKED; }

/* Unlike a barrier, it lets no rank see a death that comes after it. */
static void meet(void) {
    int flag = 1;
    OK(MPIX_Comm_agree(WORLD, &flag));
}

static void kill_rank(int victim) {
    meet();
    if (rank == victim) raise(SIGKILL);
}

static int world_rank_in(MPI_Group group, int index) {
    MPI_Group world;
    OK(MPI_Comm_group(WORLD, &world));
    OK(MPI_Group_translate_ranks(group, 1, &index, world, &index));
    OK(MPI_Group_free(&world));
    return index;
}

/* Shrinks the world, and checks that so many are left and can work. */
static void carry_on(int survivors) {
    MPI_Comm rest;
    int count = 1;
    OK(MPIX_Comm_shrink(WORLD, &rest));
    OK(MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_INT, MPI_SUM, rest));
    CHECK(count == survivors);
    OK(MPI_Comm_free(&rest));
}

static void acknowledgements(void) {
    MPI_Group failed;
    MPI_Request request;
    int flag = ~(1 << rank), count;
    kill_rank(2);
    FAILS(MPI_Recv(NULL, 0, MPI_INT, 2, 0, WORLD, NO_STATUS), MPIX_ERR_PROC_FAILED);
    FAILS(MPI_Barrier(WORLD), MPIX_ERR_PROC_FAILED);
    FAILS(MPIX_Comm_agree(WORLD, &flag), MPIX_ERR_PROC_FAILED);
    CHECK(flag == (int)(~0u << size | 4));
    OK(MPIX_Comm_failure_get_acked(WORLD, &failed));
    CHECK(failed == MPI_GROUP_EMPTY);
    OK(MPIX_Comm_failure_ack(WORLD));
    OK(MPIX_Comm_iagree(WORLD, &flag, &request));
    OK(MPI_Wait(&request, NO_STATUS));

    kill_rank(0);
    FAILS(MPIX_Comm_agree(WORLD, &flag), MPIX_ERR_PROC_FAILED);
    OK(MPIX_Comm_get_failed(WORLD, &failed));
    CHECK(world_rank_in(failed, 0) == 2 && world_rank_in(failed, 1) == 0);
    OK(MPI_Group_free(&failed));
    OK(MPIX_Comm_ack_failed(WORLD, 0, &count));
    CHECK(count == 1);
    FAILS(MPIX_Comm_ack_failed(WORLD, -1, &count), MPI_ERR_ARG);
    OK(MPIX_Comm_ack_failed(WORLD, size, &count));
    CHECK(count == 2);
    meet();
    carry_on(size - 2);
}

static void wildcards(void) {
    MPI_Request request;
    MPI_Status status;
    int got = 0, count, flag;
    if (rank == 0) OK(MPI_Irecv(&got, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &request));
    kill_rank(2);
    if (rank == 0) {
        FAILS(MPI_Wait(&request, NO_STATUS), MPIX_ERR_PROC_FAILED_PENDING);
        FAILS(MPI_Waitall(1, &request, &status), MPI_ERR_IN_STATUS);
        FAILS(status.MPI_ERROR, MPIX_ERR_PROC_FAILED_PENDING);
        FAILS(MPI_Test(&request, &flag, NO_STATUS), MPIX_ERR_PROC_FAILED_PENDING);
        CHECK(!flag);
        FAILS(MPI_Testany(1, &request, &count, &flag, NO_STATUS), MPIX_ERR_PROC_FAILED_PENDING);
        CHECK(!flag && count == 0);
        FAILS(MPI_Testall(1, &request, &flag, &status), MPI_ERR_IN_STATUS);
        CHECK(!flag);
        FAILS(MPI_Recv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, 1, WORLD, NO_STATUS), MPIX_ERR_PROC_FAILED);
        OK(MPIX_Comm_ack_failed(WORLD, size, &count));
        OK(MPI_Send(NULL, 0, MPI_INT, 1, 0, WORLD));
        OK(MPI_Wait(&request, &status));
        CHECK(got == 1 && status.MPI_SOURCE == 1);
        OK(MPI_Recv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, 1, WORLD, NO_STATUS));
    } else if (rank == 1) {
        OK(MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, NO_STATUS));
        OK(MPI_Send(&rank, 1, MPI_INT, 0, 0, WORLD));
        OK(MPI_Send(NULL, 0, MPI_INT, 0, 1, WORLD));
    }
    carry_on(size - 1);
}

static void revocation(void) {
    MPI_Comm comm, rest;
    MPI_Request requests[3];
    MPI_Status statuses[3];
    char *large = zeroed(LARGE), part;
    int flag;
    OK(MPI_Comm_dup(WORLD, &comm));
    OK(MPI_Precv_init(&part, 1, 1, MPI_CHAR, (rank + 1) % size, 1, comm, MPI_INFO_NULL, &requests[0]));
    OK(MPI_Start(&requests[0]));
    OK(MPIX_Comm_is_revoked(comm, &flag));
    CHECK(!flag);
    meet();
    if (rank == 0) {
        usleep(20000);
        OK(MPIX_Comm_revoke(comm));
    }
    if (rank == 1) FAILS(MPI_Send(large, LARGE, MPI_CHAR, 2, 0, comm), MPIX_ERR_REVOKED);
    if (rank == 2) FAILS(MPI_Probe(3, 0, comm, NO_STATUS), MPIX_ERR_REVOKED);
    if (rank >= 3) FAILS(MPI_Allreduce(MPI_IN_PLACE, large, LARGE, MPI_BYTE, MPI_BOR, comm), MPIX_ERR_REVOKED);
    FAILS(MPI_Wait(&requests[0], NO_STATUS), MPIX_ERR_REVOKED);
    OK(MPI_Request_free(&requests[0]));
    OK(MPIX_Comm_is_revoked(comm, &flag));
    CHECK(flag);

    OK(MPI_Isend(NULL, 0, MPI_INT, 0, 0, comm, &requests[0]));
    OK(MPI_Irecv(NULL, 0, MPI_INT, 0, 0, comm, &requests[1]));
    OK(MPI_Ibarrier(comm, &requests[2]));
    FAILS(MPI_Waitall(3, requests, statuses), MPI_ERR_IN_STATUS);
    for (int i = 0; i < 3; i++) FAILS(statuses[i].MPI_ERROR, MPIX_ERR_REVOKED);
    FAILS(MPI_Comm_dup(comm, &rest), MPIX_ERR_REVOKED);
    OK(MPIX_Comm_ishrink(comm, &rest, &requests[0]));
    OK(MPI_Wait(&requests[0], NO_STATUS));
    OK(MPI_Barrier(rest));
    OK(MPI_Barrier(WORLD));
    OK(MPI_Comm_free(&rest));
    OK(MPI_Comm_free(&comm));
    free(large);
}

/* Rank 0, through which the others have met, stays out of MPI until rank 2 has heard. The option names a file. */
static void detour(void) {
    MPI_Comm comm;
    OK(MPI_Comm_dup(WORLD, &comm));
    if (rank == 0) unlink(option);
    meet();
    while (rank == 0 && access(option, F_OK) != 0) usleep(1000);
    if (rank == 1) OK(MPIX_Comm_revoke(comm));
    FAILS(MPI_Recv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, 0, comm, NO_STATUS), MPIX_ERR_REVOKED);
    if (rank == 2) CHECK(fclose(fopen(option, "w")) == 0);
    meet();
    OK(MPI_Comm_free(&comm));
}

/* What was sent on a revoked communicator must not keep the room that later messages need. */
static void flood(void) {
    MPI_Comm comm, rest;
    char block[KIB] = {0};
    int flag;
    OK(MPI_Comm_dup(WORLD, &comm));
    while (rank == 1 && MPI_Send(block, KIB, MPI_CHAR, 0, 0, comm) == MPI_SUCCESS) {}
    for (double end = MPI_Wtime() + 0.5; rank == 0 && MPI_Wtime() < end;) OK(MPIX_Comm_is_revoked(comm, &flag));
    if (rank == 0) OK(MPIX_Comm_revoke(comm));
    OK(MPIX_Comm_shrink(comm, &rest));
    for (int tag = 0; rank == 1 && tag < 100; tag++) OK(MPI_Send(block, KIB, MPI_CHAR, 0, tag, rest));
    for (int tag = 99; rank == 0 && tag >= 0; tag--) OK(MPI_Recv(block, KIB, MPI_CHAR, 1, tag, rest, NO_STATUS));
    OK(MPI_Comm_free(&rest));
    OK(MPI_Comm_free(&comm));
}

/* Nothing may pile up. */
static void many_times(void) {
    MPI_Comm comm, next;
    long before = 0;
    OK(MPI_Comm_dup(WORLD, &comm));
    for (int turn = 0; turn < 3000; turn++) {
        if (turn == 1000) before = resident();
        if (turn % size == rank) OK(MPIX_Comm_revoke(comm));
        FAILS(MPI_Recv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, 0, comm, NO_STATUS), MPIX_ERR_REVOKED);
        OK(MPIX_Comm_shrink(comm, &next));
        OK(MPI_Comm_free(&comm));
        comm = next;
    }
    CHECK(resident() - before < MIB);
    OK(MPI_Comm_free(&comm));
}

static void intercommunicators(void) {
    MPI_Comm half, across, rest;
    int is_odd = rank % 2, flag = 1 + is_odd, far;
    OK(MPI_Comm_split(WORLD, is_odd, 0, &half));
    OK(MPI_Intercomm_create(half, 0, WORLD, !is_odd, 0, &across));
    OK(MPIX_Comm_agree(across, &flag));
    CHECK(flag == 2 - is_odd);
    kill_rank(0);
    CHECK(is_broken(MPI_Barrier(across)));
    OK(MPIX_Comm_revoke(across));
    FAILS(MPIX_Comm_agree(across, &flag), MPIX_ERR_PROC_FAILED);
    OK(MPIX_Comm_shrink(across, &rest));
    OK(MPI_Allreduce(&(int){1}, &far, 1, MPI_INT, MPI_SUM, rest));
    CHECK(far == (is_odd ? (size - 1) / 2 : size / 2));
    OK(MPI_Comm_free(&rest));
    OK(MPI_Comm_free(&across));
    OK(MPI_Comm_free(&half));
}

static MPI_Win window_on(MPI_Comm comm) {
    MPI_Win win;
    void *base;
    OK(MPI_Win_allocate(8, 8, MPI_INFO_NULL, comm, &base, &win));
    OK(MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN));
    return win;
}

/* A distant lock is taken only by its first use. */
static int lock_first(MPI_Win win) {
    static const long word;
    int code = MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
    code = code ? code : MPI_Put(&word, 1, MPI_LONG, 0, 0, 1, MPI_LONG, win);
    return code ? code : MPI_Win_flush(0, win);
}

static void windows(void) {
    MPI_Comm comm;
    OK(MPI_Comm_dup(WORLD, &comm));
    MPI_Win revoked = window_on(comm), locked = window_on(WORLD), fenced = window_on(WORLD), open = window_on(WORLD);
    if (rank == 1) OK(lock_first(revoked));
    if (rank == 2) OK(lock_first(locked));
    OK(MPI_Win_lock_all(0, open));
    meet();
    if (rank == 1) OK(MPIX_Comm_revoke(comm));
    else CHECK(is_broken(lock_first(revoked)));
    FAILS(MPI_Win_free(&revoked), MPIX_ERR_REVOKED);

    kill_rank(2);
    CHECK(is_broken(lock_first(locked)));
    CHECK(is_broken(MPI_Win_fence(0, fenced)));
    CHECK(is_broken(MPI_Win_free(&locked)) && is_broken(MPI_Win_free(&fenced)) && is_broken(MPI_Win_free(&open)));
    CHECK(revoked == MPI_WIN_NULL && locked == MPI_WIN_NULL && fenced == MPI_WIN_NULL && open == MPI_WIN_NULL);
    OK(MPI_Comm_free(&comm));
    carry_on(size - 1);
}

/* A put that is under way must not write to a window that has been freed. */
static void late_put(void) {
    const int bytes = 64 * MIB;
    MPI_Comm comm;
    MPI_Win win;
    char *memory = zeroed(rank < 2 ? bytes : 1);
    volatile char *first = memory, *last = memory + bytes - 1;
    int flag;
    OK(MPI_Comm_dup(WORLD, &comm));
    OK(MPI_Win_create(memory, rank < 2 ? bytes : 1, 1, MPI_INFO_NULL, comm, &win));
    OK(MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN));
    meet();
    if (rank == 1) {
        OK(MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win));
        if (MPI_Put(memset(memory, 1, bytes), bytes, MPI_CHAR, 0, 0, bytes, MPI_CHAR, win) == MPI_SUCCESS) MPI_Win_unlock(0, win);
    }
    while (rank == 0 && !*first) OK(MPIX_Comm_is_revoked(comm, &flag));
    if (rank == 0) OK(MPIX_Comm_revoke(comm));
    FAILS(MPI_Win_free(&win), MPIX_ERR_REVOKED);
    if (rank == 0) *last = 2;
    meet();
    CHECK(rank != 0 || *last == 2);
    OK(MPI_Comm_free(&comm));
    free(memory);
}

static void files(void) {
    MPI_Comm comm;
    MPI_File revoked, written;
    char *block = zeroed(64 * KIB);
    OK(MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_RETURN));
    OK(MPI_Comm_dup(WORLD, &comm));
    OK(MPI_File_open(comm, option, MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &revoked));
    OK(MPI_File_open(WORLD, option, MPI_MODE_RDWR, MPI_INFO_NULL, &written));
    meet();
    if (rank == 1) OK(MPIX_Comm_revoke(comm));
    else FAILS(MPI_File_write_at_all(revoked, 0, block, 8, MPI_BYTE, NO_STATUS), MPIX_ERR_REVOKED);
    FAILS(MPI_File_close(&revoked), MPIX_ERR_REVOKED);

    kill_rank(0);
    FAILS(MPI_File_write_at_all(written, rank * 64 * KIB, block, 64 * KIB, MPI_BYTE, NO_STATUS), MPIX_ERR_PROC_FAILED);
    OK(MPI_File_write_at(written, rank * 64 * KIB, block, 64 * KIB, MPI_BYTE, NO_STATUS));
    FAILS(MPI_File_close(&written), MPIX_ERR_PROC_FAILED);
    CHECK(revoked == MPI_FILE_NULL && written == MPI_FILE_NULL);
    OK(MPI_Comm_free(&comm));
    carry_on(size - 1);
    free(block);
}

static void eviction(void) {
    MPI_Request request;
    char *large = zeroed(LARGE);
    meet();
    if (rank == 2) raise(SIGSTOP);
    if (rank == 1) {
        OK(MPI_Isend(large, LARGE, MPI_CHAR, 2, 0, WORLD, &request));
        FAILS(MPIX_Comm_evict(WORLD, rank), MPI_ERR_RANK);
        usleep(50000);
        OK(MPIX_Comm_evict(WORLD, 2));
        FAILS(MPI_Wait(&request, NO_STATUS), MPIX_ERR_PROC_FAILED);
    }
    FAILS(MPI_Barrier(WORLD), MPIX_ERR_PROC_FAILED);
    carry_on(size - 1);
    free(large);
}

/* The option names this program. Its child joins, and stalls. */
static void evicted_child(void) {
    MPI_Comm across;
    OK(MPI_Comm_get_parent(&across));
    if (across != MPI_COMM_NULL) raise(SIGSTOP);
    OK(MPI_Comm_spawn(option, (char *[]){"evicted_child", NULL}, 1, MPI_INFO_NULL, 0, WORLD, &across, MPI_ERRCODES_IGNORE));
    meet();
    if (rank == 1) OK(MPIX_Comm_evict(across, 0));
    FAILS(MPI_Comm_disconnect(&across), MPIX_ERR_PROC_FAILED);
}

/* The option says how many have never come. */
static void absentees(void) { carry_on(size - atoi(option)); }

static void aborts(void) {
    meet();
    if (rank == 1) MPI_Abort(strcmp(option, "world") == 0 ? WORLD : MPI_COMM_SELF, 7);
    if (strcmp(option, "all") == 0) exit(7);
    carry_on(size - 1);
}

/* The halves of the world meet at a port, while each runs collectives. */
static void meetings(void) {
    MPI_Comm half, across;
    MPI_Request request;
    char port[MPI_MAX_PORT_NAME];
    int is_odd = rank % 2, far, is_over = 0, are_over = 0;
    OK(MPI_Comm_split(WORLD, is_odd, 0, &half));
    if (rank == 0) OK(MPI_Open_port(MPI_INFO_NULL, port));
    OK(MPI_Bcast(port, sizeof port, MPI_CHAR, 0, WORLD));
    for (int polls = 0; polls < 2; polls++) {
        OK((is_odd ? MPIX_Comm_iconnect : MPIX_Comm_iaccept)(port, MPI_INFO_NULL, 0, half, &across, &request));
        while (polls && !are_over) {
            OK(MPI_Test(&request, &is_over, NO_STATUS));
            OK(MPI_Allreduce(&is_over, &are_over, 1, MPI_INT, MPI_LAND, half));
        }
        OK(MPI_Wait(&request, NO_STATUS));
        OK(MPI_Allreduce(&(int){1}, &far, 1, MPI_INT, MPI_SUM, across));
        CHECK(far == (size + is_odd) / 2);
        OK(MPI_Comm_disconnect(&across));
    }
    if (!is_odd) {
        OK(MPIX_Comm_iaccept(port, MPI_INFO_NULL, 0, half, &across, &request));
        if (rank == 0) OK(MPI_Close_port(port));
        FAILS(MPI_Wait(&request, NO_STATUS), MPI_ERR_PORT);
        CHECK(across == MPI_COMM_NULL);
    } else {
        /* One that is left behind must not hold up MPI_Finalize. */
        static MPI_Comm never;
        OK(MPI_Open_port(MPI_INFO_NULL, port));
        OK(MPIX_Comm_iaccept(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &never, &request));
    }
    OK(MPI_Comm_free(&half));
}

int main(int argc, char **argv) {
    const struct test_case cases[] = {CASE(acknowledgements), CASE(wildcards), CASE(revocation), CASE(many_times),
        CASE(intercommunicators), CASE(windows), CASE(files), CASE(eviction), CASE(evicted_child),
        CASE(detour), CASE(flood), CASE(late_put), CASE(absentees), CASE(aborts), CASE(meetings)};
    join(MPI_THREAD_SINGLE);
    OK(MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN));
    run_case(argc, argv, cases, COUNT(cases));
    OK(MPI_Finalize());
    puts("ok");
}
