/* Failures that a call could hide, or that no call can return, and who hears of them. */
#include "job.h"

#include <errno.h>
#include <mpix.h>

static uint64_t large[MIB / 8];
static const char *program;

static int is(const char *word) { return strcmp(option, word) == 0; }

/* Rank 0 sends what nobody receives, in the way that the option names. */
static void lose(MPI_Comm comm, int to) {
    static char room[sizeof large + MPI_BSEND_OVERHEAD];
    MPI_Request request;
    if (is("buffered")) {
        OK(MPI_Buffer_attach(room, sizeof room));
        OK(MPI_Bsend(large, sizeof large, MPI_BYTE, to, 0, comm));
        return;
    }
    OK(MPI_Issend(large, is("small") ? 1 : sizeof large, MPI_BYTE, to, 0, comm, &request));
    if (!is("forgotten")) OK(MPI_Request_free(&request));
}

static void lost(void) {
    if (rank == 0) lose(WORLD, size - 1);
    OK(MPI_Barrier(WORLD));
}

static void lost_in_a_ring(void) { lose(WORLD, (rank + 1) % size); }

static void lost_and_outlived(void) {
    OK(MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN));
    lost();
}

/* Rank 0 never finalizes. */
static void lost_while_running(void) {
    lost();
    if (rank == 0) MPI_Recv(NULL, 0, MPI_INT, 0, 1, MPI_COMM_SELF, NO_STATUS);
}

static void never_waited(void) {
    static uint64_t shared[MIB / 8];
    MPI_Request requests[2];
    if (rank == 0) {
        fill(large, sizeof large, 1), fill(shared, sizeof shared, 2);
        OK(MPI_Isend(large, sizeof large, MPI_BYTE, 1, 0, WORLD, &requests[0]));
        OK(MPI_Ibcast(shared, sizeof shared, MPI_BYTE, 0, WORLD, &requests[1]));
        return;
    }
    usleep(200000);
    OK(MPI_Recv(large, sizeof large, MPI_BYTE, 0, 0, WORLD, NO_STATUS));
    OK(MPI_Ibcast(shared, sizeof shared, MPI_BYTE, 0, WORLD, &requests[1]));
    OK(MPI_Wait(&requests[1], NO_STATUS));
    CHECK(is_filled(large, sizeof large, 1) && is_filled(shared, sizeof shared, 2));
}

/* Of three receives one succeeds, one is truncated and one goes on, in every order. */
static void one_of_all_fails(void) {
    OK(MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN));
    for (int order = 0; order < 12; order++) {
        int good = order % 3, bad = (good + 1 + order / 3 % 2) % 3, late = 3 - good - bad, data[3] = {0}, flag = 0, code;
        MPI_Request requests[3];
        MPI_Status statuses[3];
        if (rank == 1) {
            OK(MPI_Send(data, 1, MPI_INT, 0, good, WORLD));
            usleep(2000);
            OK(MPI_Send(data, 2, MPI_INT, 0, bad, WORLD));
            OK(MPI_Barrier(WORLD));
            OK(MPI_Send(data, 1, MPI_INT, 0, late, WORLD));
            continue;
        }
        for (int tag = 0; tag < 3; tag++) OK(MPI_Irecv(&data[tag], 1, MPI_INT, 1, tag, WORLD, &requests[tag]));
        if (order < 6) code = MPI_Waitall(3, requests, statuses);
        else while ((code = MPI_Testall(3, requests, &flag, statuses)) == MPI_SUCCESS) CHECK(!flag);
        CHECK(code == MPI_ERR_IN_STATUS && !flag && statuses[bad].MPI_ERROR == MPI_ERR_TRUNCATE);
        CHECK(statuses[good].MPI_ERROR == MPI_SUCCESS && requests[good] == MPI_REQUEST_NULL);
        CHECK(statuses[late].MPI_ERROR == MPI_ERR_PENDING && requests[late] != MPI_REQUEST_NULL);
        OK(MPI_Barrier(WORLD));
        OK(MPI_Waitall(3, requests, statuses));
    }
}

static void source_of_one_has_left(void) {
    MPI_Request requests[2];
    MPI_Status statuses[2];
    if (rank != 0) return;
    OK(MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN));
    for (int from = 0; from < 2; from++) OK(MPI_Irecv(NULL, 0, MPI_INT, from, 0, WORLD, &requests[from]));
    CHECK(MPI_Waitall(2, requests, statuses) == MPI_ERR_IN_STATUS);
    CHECK(statuses[0].MPI_ERROR == MPI_ERR_PENDING && statuses[1].MPI_ERROR == MPI_ERR_OTHER);
}

static int heard;
static MPI_Comm heard_on;

static void note(MPI_Comm *comm, int *code, ...) { heard = *code, heard_on = *comm; }

static MPI_Errhandler noting(void) {
    MPI_Errhandler handler;
    OK(MPI_Comm_create_errhandler(note, &handler));
    return handler;
}

static void fails_after_its_communicator_is_freed(void) {
    for (int waits_for_all = 0; waits_for_all < 2; waits_for_all++) {
        int data[3] = {0};
        MPI_Comm comm, other;
        MPI_Request request;
        MPI_Errhandler handler = noting();
        OK(MPI_Comm_dup(WORLD, &comm));
        OK(MPI_Comm_set_errhandler(comm, handler));
        OK(MPI_Errhandler_free(&handler));
        OK(MPI_Irecv(data, 1, MPI_INT, rank, 0, comm, &request));
        OK(MPI_Send(data + 1, 2, MPI_INT, rank, 0, comm));
        OK(MPI_Comm_free(&comm));
        OK(MPI_Comm_dup(WORLD, &other));
        int code = waits_for_all ? MPI_Waitall(1, &request, MPI_STATUSES_IGNORE) : MPI_Wait(&request, NO_STATUS);
        CHECK(code == (waits_for_all ? MPI_ERR_IN_STATUS : MPI_ERR_TRUNCATE) && heard == code);
    }
}

static void has_no_communicator(void) {
    MPI_Datatype type;
    OK(MPI_Comm_set_errhandler(WORLD, noting()));
    CHECK(MPI_Type_contiguous(-1, MPI_INT, &type) == MPI_ERR_COUNT && heard_on == WORLD);
    CHECK(MPI_Barrier(MPI_COMM_NULL) == MPI_ERR_COMM && heard == MPI_ERR_COMM && heard_on == WORLD);
    if (is("self")) MPI_Send(NULL, 0, MPI_INT, 7, 0, MPI_COMM_SELF);
    OK(MPI_Comm_set_errhandler(MPI_COMM_SELF, noting()));
    CHECK(MPI_Type_contiguous(-1, MPI_INT, &type) == MPI_ERR_COUNT && heard_on == MPI_COMM_SELF);
}

static void names_both_ranks(void) {
    MPI_Comm reversed;
    OK(MPI_Comm_split(WORLD, 0, -rank, &reversed));
    if (rank == 0) MPI_Recv(NULL, 0, MPI_INT, 0, 0, reversed, NO_STATUS);
}

/* Two parents and two children make communicators of groups that span their jobs. */
static void groups_span_jobs(void) {
    MPI_Comm link, all, made;
    MPI_Group everyone, sides[2];
    int me, sum;
    OK(MPI_Comm_get_parent(&link));
    int is_child = link != MPI_COMM_NULL;
    char *arguments[] = {"groups_span_jobs", NULL};
    if (!is_child) OK(MPI_Comm_spawn(program, arguments, 2, MPI_INFO_NULL, 0, WORLD, &link, MPI_ERRCODES_IGNORE));
    OK(MPI_Intercomm_merge(link, is_child, &all));
    OK(MPI_Comm_rank(all, &me));
    OK(MPI_Comm_group(all, &everyone));
    OK(MPI_Group_incl(everyone, 2, (int[]){0, 2}, &sides[0]));
    OK(MPI_Group_incl(everyone, 2, (int[]){3, 1}, &sides[1]));
    for (int round = 0; round < 3; round++) {
        OK(MPI_Comm_create_from_group(sides[me % 2], "a", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &made));
        OK(MPI_Allreduce(&me, &sum, 1, MPI_INT, MPI_SUM, made));
        CHECK(sum == (me % 2 ? 4 : 2));
        OK(MPI_Comm_free(&made));
        OK(MPI_Intercomm_create_from_groups(sides[me % 2], 0, sides[1 - me % 2], 0, "a", MPI_INFO_NULL,
                                            MPI_ERRORS_ARE_FATAL, &made));
        OK(MPI_Allreduce(&me, &sum, 1, MPI_INT, MPI_SUM, made));
        CHECK(sum == (me % 2 ? 2 : 4));
        OK(MPI_Comm_free(&made));
    }
    OK(MPI_Comm_disconnect(&all));
    OK(MPI_Comm_disconnect(&link));
}

static int put(void *context, const char *key, const char *value) { return ETIMEDOUT; }
static int get(void *context, const char *key, char *value) { return ETIMEDOUT; }

static void start_fails_and_is_tried_again(void) {
    char text[MPI_MAX_ERROR_STRING];
    int number, code = MPIX_Init_through(&(MPIX_Rendezvous){0, 2, NULL, put, get}, MPI_THREAD_SINGLE, &number);
    OK(MPI_Error_string(code, text, &number));
    CHECK(code == MPI_ERR_OTHER && strstr(text, "timed out"));
    if (is("unchecked")) MPI_Barrier(WORLD);
}

static void initial_handler_returns(void) {
    MPI_Errhandler handler;
    CHECK(MPI_Barrier(WORLD) == MPI_ERR_OTHER);
    CHECK(setenv("DUNLIN_WAIT", "badly", 1) == 0 && MPI_Init(NULL, NULL) == MPI_ERR_OTHER && !unsetenv("DUNLIN_WAIT"));
    OK(MPI_Init(NULL, NULL));
    OK(MPI_Comm_get_errhandler(MPI_COMM_SELF, &handler));
    CHECK(handler == MPI_ERRORS_RETURN && MPI_Send(NULL, 0, MPI_INT, 99, 0, WORLD) == MPI_ERR_RANK);
    SAME(info_value(MPI_INFO_ENV, "mpi_initial_errhandler"), "mpi_errors_return");
    OK(MPI_Finalize());
    exit(MPI_Barrier(WORLD) != MPI_ERR_OTHER);
}

int main(int argc, char **argv) {
    const struct test_case early[] = {CASE(start_fails_and_is_tried_again), CASE(initial_handler_returns)};
    const struct test_case cases[] = {
        CASE(lost), CASE(lost_in_a_ring), CASE(lost_and_outlived), CASE(lost_while_running), CASE(never_waited),
        CASE(one_of_all_fails), CASE(source_of_one_has_left), CASE(fails_after_its_communicator_is_freed),
        CASE(has_no_communicator), CASE(names_both_ranks), CASE(groups_span_jobs)};
    int is_early = argc > 1 && strcmp(argv[1], "early") == 0;
    program = argv[0];
    if (is_early) run_case(argc - 1, argv + 1, early, COUNT(early));
    join(MPI_THREAD_SINGLE);
    if (!is_early) run_case(argc, argv, cases, COUNT(cases));
    return MPI_Finalize();
}
