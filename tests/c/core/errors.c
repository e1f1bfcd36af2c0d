/* Wrong arguments, full pools and lost peers. */
#include "job.h"

#define REFUSED(text, function, ...) FAILS(DUNLIN_ERR_ARGUMENT, text, function, mpi[0], __VA_ARGS__)

static int words[16];

static void buffers_ranks_and_tags_are_checked(void) {
    dunlin_request request = 1;
    REFUSED("dunlin_send: there is no rank 4; ranks go from 0 to 3", dunlin_send, WORLD, words, 4, 4, 0, &request);
    CHECK(request == DUNLIN_REQUEST_NULL);
    REFUSED("no rank -1", dunlin_send, WORLD, words, 4, DUNLIN_ANY_SOURCE, 0, NULL);
    REFUSED("the tag cannot be -2", dunlin_ssend, WORLD, words, 4, 1, DUNLIN_ANY_TAG, NULL);
    REFUSED("no rank -9", dunlin_probe, WORLD, -9, 0, NULL, NULL);
    REFUSED("the pointer `into` is null", dunlin_recv, WORLD, NULL, 4, 1, 0, NULL, NULL);
    REFUSED("negative", dunlin_send, WORLD, words, (size_t)-4, 1, 0, NULL);
    REFUSED("address space", dunlin_allgather, WORLD, words, words, SIZE_MAX / 4 + 2, NULL);
    REFUSED("`status` is null or misaligned", dunlin_recv, WORLD, words, 4, 1, 0, (void *)((char *)words + 1), NULL);
    REFUSED("overlap", dunlin_sendrecv, WORLD, words, 8, 1, 0, words + 1, 8, 1, 0, NULL, NULL);
    REFUSED("overlap", dunlin_allgather, WORLD, words + 1, words, 4, NULL);
    REFUSED("overlap", dunlin_alltoall, WORLD, words + 3, words, 4, NULL);
    REFUSED("overlap", dunlin_allreduce, WORLD, words, words + 1, 2, &dunlin_sum_i32, NULL);
    REFUSED("the root cannot be 4", dunlin_bcast, WORLD, words, 4, 4, NULL);
    REFUSED("the root cannot be -1", dunlin_reduce, WORLD, words, NULL, 1, &dunlin_sum_i32, -1, NULL);
    REFUSED("`all`", dunlin_gather, WORLD, words, NULL, 4, 0, NULL);
    REFUSED("`rank`", dunlin_comm_rank, WORLD, NULL);
    REFUSED("(got -1)", dunlin_wait_any, -1, &request, words, NULL);
    CHECK(dunlin_barrier(NULL, WORLD, NULL) == DUNLIN_ERR_ARGUMENT && !dunlin_poll(NULL));
}

static void ops_are_checked(void) {
    static dunlin_op blank;
    REFUSED("`op`", dunlin_scan, WORLD, words, words, 1, NULL, NULL);
    REFUSED("dunlin_op_init", dunlin_allreduce, WORLD, words, words, 1, &blank, NULL);
    REFUSED("from 1 to", dunlin_op_init, &blank, 0, NULL, NULL);
    REFUSED("`combine`", dunlin_op_init, &blank, 4, NULL, NULL);
}

static void handles_are_checked(void) {
    dunlin_comm comm = WORLD, stale, pending[RANKS];
    dunlin_request request, ended, requests[RANKS];
    REFUSED("cannot be freed", dunlin_comm_free, &comm);
    REFUSED("a color must be", dunlin_comm_split, WORLD, -1, 0, &comm, NULL);
    REFUSED("the communicator has been freed, or was never made", dunlin_barrier, comm, NULL);
    OK(dunlin_comm_dup, mpi[0], DUNLIN_COMM_SELF, &comm, NULL);
    stale = comm;
    OK(dunlin_comm_free, mpi[0], &comm);
    REFUSED("communicator", dunlin_send, stale, words, 4, 0, 0, NULL);

    OK(dunlin_recv, mpi[0], WORLD, words, 4, 1, 0, NULL, &request);
    REFUSED("communicator", dunlin_barrier, request, NULL);
    REFUSED("request", dunlin_cancel, WORLD);
    OK(dunlin_cancel, mpi[0], request);
    ended = request;
    OK(dunlin_wait, mpi[0], &request, NULL);
    REFUSED("the request has been freed", dunlin_wait, &ended, NULL);

    EACH_RANK(r) OK(dunlin_comm_split, mpi[r], WORLD, 0, 0, &pending[r], &requests[r]);
    REFUSED("still being made", dunlin_comm_size, pending[0], words);
    REFUSED("still being made", dunlin_gather, pending[0], words, words + 4, 4, 0, NULL);
    wait_for_all(requests);
    EACH_RANK(r) OK(dunlin_comm_free, mpi[r], &pending[r]);
}

static void a_long_message_is_cut_short(void) {
    dunlin_status status;
    int into[2] = {0, 0};
    OK(dunlin_send, mpi[1], WORLD, ((int[]){7, 8}), 8, 0, 5, NULL);
    FAILS(DUNLIN_ERR_TRUNCATED, "rank 1 sent 8 bytes (tag 5) to a 4-byte buffer", dunlin_recv, mpi[0], WORLD, into, 4, 1,
          5, &status, NULL);
    CHECK(into[0] == 7 && into[1] == 0 && status.source == 1);

    char text[8] = "-------";
    size_t length = dunlin_error_text(mpi[0], NULL, 0);
    CHECK(length > 50 && dunlin_error_text(mpi[0], text, 4) == length);
    CHECK(text[2] == 'n' && text[3] == 0 && text[4] == '-');
}

static void a_full_pool_is_named(void) {
    dunlin_request requests[13];
    for (int i = 0; i < 12; i++) OK(dunlin_recv, mpi[0], WORLD, &words[i], 4, 1, 0, NULL, &requests[i]);
    FAILS(DUNLIN_ERR_FULL, "pool of requests is too small at 12", dunlin_recv, mpi[0], WORLD, NULL, 0, 1, 0, NULL,
          &requests[12]);
    for (int i = 0; i < 12; i++) {
        OK(dunlin_cancel, mpi[0], requests[i]);
        OK(dunlin_wait, mpi[0], &requests[i], NULL);
    }
}

static void sizes_that_disagree_fail_the_collective(void) {
    dunlin_request request;
    OK(dunlin_bcast, mpi[0], WORLD, words, 8, 0, &request);
    FAILS(DUNLIN_ERR_COLLECTIVE, "8 bytes", dunlin_bcast, mpi[1], WORLD, words + 4, 4, 0, NULL);
}

static void lost_peers_fail_the_calls_that_need_them(void) {
    dunlin_request request;
    dunlin_comm made = WORLD;
    bool is_done = false;
    OK(dunlin_send, mpi[1], WORLD, &(int){6}, sizeof(int), 0, 0, NULL);
    while (!is_done) OK(dunlin_leave, mpi[1], &is_done);
    FAILS(DUNLIN_ERR_STATE, "has left", dunlin_barrier, mpi[1], WORLD, NULL);
    OK(dunlin_recv, mpi[0], WORLD, words, sizeof(int), 1, 0, NULL, NULL);
    CHECK(words[0] == 6);
    FAILS(DUNLIN_ERR_PEER_LOST, "rank 1 has finalized", dunlin_recv, mpi[0], WORLD, words, 4, 1, 0, NULL, NULL);
    FAILS(DUNLIN_ERR_PEER_LOST, "rank 1 has finalized", dunlin_probe, mpi[0], WORLD, 1, 0, NULL, NULL);

    OK(dunlin_recv, mpi[0], WORLD, words, 4, 2, 0, NULL, &request);
    kill_rank(2);
    FAILS(DUNLIN_ERR_PEER_LOST, "dunlin_wait: rank 2 has died", dunlin_wait, mpi[0], &request, NULL);
    FAILS(DUNLIN_ERR_PEER_LOST, "rank ", dunlin_comm_split, mpi[0], WORLD, 0, 0, &made, NULL);
    CHECK(request == DUNLIN_REQUEST_NULL && made == DUNLIN_COMM_NULL);
    OK(dunlin_send, mpi[3], WORLD, &(int){4}, sizeof(int), 0, 0, NULL);
    OK(dunlin_recv, mpi[0], WORLD, words, sizeof(int), 3, 0, NULL, NULL);
    CHECK(words[0] == 4);
}

void test_errors(void) {
    start_job(false);
    buffers_ranks_and_tags_are_checked();
    ops_are_checked();
    handles_are_checked();
    a_long_message_is_cut_short();
    a_full_pool_is_named();
    end_job();
    start_job(false);
    sizes_that_disagree_fail_the_collective();
    start_job(false);
    lost_peers_fail_the_calls_that_need_them();
}
