/* Sends, receives, probes and requests. */
#include "job.h"

enum { LARGE = 30000 };
static unsigned char sent[LARGE], received[LARGE + 1];

static void messages_of_any_size_arrive(void) {
    static const size_t sizes[] = {0, 1, FRAME - 33, FRAME - 32, FRAME, 1000, LARGE};
    for (int tag = 0; tag < 7; tag++) {
        size_t bytes = sizes[tag];
        for (size_t i = 0; i < bytes; i++) sent[i] = (unsigned char)(i * 7 + i / 256 + tag);
        received[bytes] = 0xee;
        dunlin_request request;
        dunlin_status status;
        OK(dunlin_send, mpi[1], WORLD, bytes ? sent : NULL, bytes, 2, tag, &request);
        OK(dunlin_probe, mpi[2], WORLD, DUNLIN_ANY_SOURCE, DUNLIN_ANY_TAG, &status, NULL);
        CHECK(status.source == 1 && status.tag == tag && status.bytes == bytes);
        OK(dunlin_recv, mpi[2], WORLD, received, sizeof received, DUNLIN_ANY_SOURCE, tag, &status, NULL);
        CHECK(status.source == 1 && status.tag == tag && status.bytes == bytes && !status.is_cancelled);
        for (size_t i = 0; i < bytes; i++) CHECK(received[i] == sent[i]);
        CHECK(received[bytes] == 0xee);
        OK(dunlin_wait, mpi[1], &request, NULL);
    }
}

static void a_synchronous_send_waits_for_its_receive(void) {
    dunlin_request request;
    bool is_done, is_found;
    int word = 5, copy = 0;
    OK(dunlin_ssend, mpi[0], WORLD, &word, sizeof word, 3, 1, &request);
    for (int i = 0; i < 20; i++) {
        OK(dunlin_test, mpi[0], &request, &is_done, NULL);
        OK(dunlin_probe, mpi[3], WORLD, 0, 2, NULL, &is_found);
        CHECK(!is_done && !is_found);
    }
    OK(dunlin_probe, mpi[3], WORLD, 0, 1, NULL, &is_found);
    CHECK(is_found);
    OK(dunlin_recv, mpi[3], WORLD, &copy, sizeof copy, 0, 1, NULL, NULL);
    while (!is_done) {
        dunlin_poll(mpi[3]);
        OK(dunlin_test, mpi[0], &request, &is_done, NULL);
    }
    CHECK(copy == 5 && request == DUNLIN_REQUEST_NULL);
}

static void a_ring_exchanges_at_once(void) {
    dunlin_request requests[RANKS];
    int mine[RANKS], theirs[RANKS];
    EACH_RANK(rank) {
        mine[rank] = 10 + rank;
        OK(dunlin_sendrecv, mpi[rank], WORLD, &mine[rank], sizeof(int), (rank + 1) % RANKS, rank, &theirs[rank],
           sizeof(int), (rank + 3) % RANKS, (rank + 3) % RANKS, NULL, &requests[rank]);
    }
    wait_for_all(requests);
    EACH_RANK(rank) CHECK(theirs[rank] == 10 + (rank + 3) % RANKS);
}

static void any_request_can_end_first_or_be_cancelled(void) {
    dunlin_request requests[RANKS] = {DUNLIN_REQUEST_NULL};
    dunlin_status status;
    int words[RANKS], word = 9, index;
    for (int from = 1; from < RANKS; from++)
        OK(dunlin_recv, mpi[0], WORLD, &words[from], sizeof(int), from, 0, NULL, &requests[from]);
    OK(dunlin_send, mpi[2], WORLD, &word, sizeof word, 0, 0, NULL);
    OK(dunlin_wait_any, mpi[0], RANKS, requests, &index, &status);
    CHECK(index == 2 && status.source == 2 && words[2] == 9 && requests[2] == DUNLIN_REQUEST_NULL);
    for (int from = 3; from > 0; from -= 2) {
        OK(dunlin_cancel, mpi[0], requests[from]);
        OK(dunlin_wait_any, mpi[0], RANKS, requests, &index, &status);
        CHECK(index == from && status.is_cancelled);
    }
    OK(dunlin_wait_any, mpi[0], RANKS, requests, &index, NULL);
    CHECK(index == DUNLIN_UNDEFINED);
    OK(dunlin_wait_any, mpi[0], 0, NULL, &index, NULL);
}

static void a_rank_talks_to_itself_and_to_nobody(void) {
    dunlin_status status;
    int word = 3, copy = 0;
    OK(dunlin_sendrecv, mpi[1], DUNLIN_COMM_SELF, &word, sizeof word, 0, 4, &copy, sizeof copy, 0, 4, &status, NULL);
    CHECK(copy == 3 && status.source == 0);
    OK(dunlin_send, mpi[1], WORLD, &word, sizeof word, DUNLIN_PROC_NULL, 0, NULL);
    OK(dunlin_recv, mpi[1], WORLD, &copy, sizeof copy, DUNLIN_PROC_NULL, 0, &status, NULL);
    CHECK(status.source == DUNLIN_PROC_NULL && status.bytes == 0);
}

void test_messages(void) {
    for (int queues = 0; queues < 2; queues++) {
        start_job(queues);
        messages_of_any_size_arrive();
        a_synchronous_send_waits_for_its_receive();
        a_ring_exchanges_at_once();
        any_request_can_end_first_or_be_cancelled();
        a_rank_talks_to_itself_and_to_nobody();
        end_job();
    }
}
