/* requests CASE, on 2 ranks: operations that nobody waits for, and the error field of a status. */
#include "test.h"

#define WORLD MPI_COMM_WORLD

static int rank;

/* The buffer holds one message. */
static void bsend_reuses_room(void) {
    enum { BYTES = 1 << 20, ROUNDS = 20 };
    static char data[BYTES], room[BYTES + MPI_BSEND_OVERHEAD];
    OK(MPI_Buffer_attach(room, sizeof room));
    for (int round = 0; round < ROUNDS; round++) {
        if (rank == 1) OK(MPI_Recv(data, BYTES, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE));
        /* With nothing but retries, it ends only if a send that finds no room polls. */
        while (rank == 0 && MPI_Bsend(data, BYTES, MPI_BYTE, 1, 0, WORLD) == MPI_ERR_BUFFER) {}
    }
}

/* All are still pending in MPI_Finalize, whose time must not grow with their square. */
static void freed_sends_finish(void) {
    static int value = 7;
    for (int i = 0; i < 400000; i++) {
        MPI_Request request;
        if (rank == 1) break;
        OK(MPI_Issend(&value, 1, MPI_INT, 1, 0, WORLD, &request));
        OK(MPI_Request_free(&request));
    }
    OK(MPI_Barrier(WORLD));
    for (int i = 0, got; rank == 1 && i < 400000; i++) {
        OK(MPI_Recv(&got, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE));
        CHECK(got == value);
    }
}

static void error_field(void) {
    enum { UNTOUCHED = 12345 };
    int two[2] = {0}, into[2];
    MPI_Request requests[2];
    MPI_Status statuses[2];
    for (int sent = 1; sent <= 2; sent++) {
        OK(MPI_Irecv(&into[0], 1, MPI_INT, rank, 0, WORLD, &requests[0]));
        OK(MPI_Irecv(&into[1], 1, MPI_INT, rank, 1, WORLD, &requests[1]));
        OK(MPI_Send(two, 1, MPI_INT, rank, 0, WORLD));
        OK(MPI_Send(two, sent, MPI_INT, rank, 1, WORLD));
        statuses[0].MPI_ERROR = statuses[1].MPI_ERROR = UNTOUCHED;
        CHECK(MPI_Waitall(2, requests, statuses) == (sent == 1 ? MPI_SUCCESS : MPI_ERR_IN_STATUS));
        CHECK(statuses[0].MPI_ERROR == (sent == 1 ? UNTOUCHED : MPI_SUCCESS));
        CHECK(statuses[1].MPI_ERROR == (sent == 1 ? UNTOUCHED : MPI_ERR_TRUNCATE));
    }
    OK(MPI_Recv_init(into, 1, MPI_INT, rank, 0, WORLD, &requests[0]));
    OK(MPI_Wait(&requests[0], &statuses[1]));
    CHECK(statuses[1].MPI_ERROR == MPI_SUCCESS && statuses[1].MPI_SOURCE == MPI_ANY_SOURCE);
}

int main(int argc, char **argv) {
    init_with_errors_returned();
    OK(MPI_Comm_rank(WORLD, &rank));
    if (strcmp(argv[1], "bsend") == 0) bsend_reuses_room();
    else if (strcmp(argv[1], "freed") == 0) freed_sends_finish();
    else error_field();
    return MPI_Finalize();
}
