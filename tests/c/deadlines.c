/* Waits with a deadline, and the send that may refuse. For two ranks. */
#include "job.h"

#include <math.h>
#include <mpix.h>

#define SHORT 0.02
#define AMPLE 60.0

static double deadline;

static double in(double seconds) { return deadline = MPI_Wtime() + seconds; }

/* The call has waited until its deadline, and cleared `result`. */
#define GIVES_UP(call, result)                         \
    do {                                               \
        result = -1;                                   \
        OK(call);                                      \
        CHECK(result == 0 && MPI_Wtime() >= deadline); \
    } while (0)

static void waits(void) {
    int values[3], indices[3], flag, index, count;
    MPI_Request requests[3];
    MPI_Status status, statuses[3];
    for (int i = 0; i < 3; i++) OK(MPI_Irecv(&values[i], 1, MPI_INT, !rank, i, WORLD, &requests[i]));
    GIVES_UP(MPIX_Wait_until(&requests[0], in(SHORT), &flag, &status), flag);
    GIVES_UP(MPIX_Waitall_until(3, requests, in(SHORT), &flag, statuses), flag);
    GIVES_UP(MPIX_Waitany_until(3, requests, in(SHORT), &index, &flag, &status), flag);
    GIVES_UP(MPIX_Waitsome_until(3, requests, in(SHORT), &count, indices, statuses), count);
    GIVES_UP(MPIX_Wait_until(&requests[0], in(-INFINITY), &flag, &status), flag);
    OK(MPI_Barrier(WORLD));

    OK(MPI_Send(&(int){11}, 1, MPI_INT, !rank, 1, WORLD));
    OK(MPIX_Waitany_until(3, requests, INFINITY, &index, &flag, &status));
    CHECK(flag && index == 1 && status.MPI_TAG == 1 && values[1] == 11 && requests[1] == MPI_REQUEST_NULL);
    OK(MPIX_Wait_until(&requests[1], in(AMPLE), &flag, &status));
    CHECK(flag && MPI_Wtime() < deadline);
    OK(MPI_Barrier(WORLD));

    OK(MPI_Send(&(int){12}, 1, MPI_INT, !rank, 2, WORLD));
    OK(MPIX_Waitsome_until(3, requests, in(AMPLE), &count, indices, statuses));
    CHECK(count == 1 && indices[0] == 2 && values[2] == 12);
    OK(MPI_Barrier(WORLD));

    OK(MPI_Send(&(int){10}, 1, MPI_INT, !rank, 0, WORLD));
    OK(MPIX_Waitall_until(3, requests, in(AMPLE), &flag, statuses));
    CHECK(flag && statuses[0].MPI_SOURCE == !rank && values[0] == 10);
    OK(MPIX_Waitsome_until(3, requests, in(AMPLE), &count, indices, statuses));
    CHECK(count == MPI_UNDEFINED && MPI_Wtime() < deadline);
}

static void probes(void) {
    int flag, value;
    MPI_Message message;
    MPI_Status status;
    GIVES_UP(MPIX_Probe_until(!rank, 0, WORLD, in(SHORT), &flag, &status), flag);
    GIVES_UP(MPIX_Mprobe_until(!rank, 0, WORLD, in(SHORT), &flag, &message, &status), flag);
    OK(MPI_Barrier(WORLD));
    OK(MPI_Send(&rank, 1, MPI_INT, !rank, 4, WORLD));
    OK(MPIX_Probe_until(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, in(AMPLE), &flag, &status));
    CHECK(flag && status.MPI_TAG == 4);
    OK(MPIX_Mprobe_until(!rank, 4, WORLD, 0, &flag, &message, &status));
    CHECK(flag);
    OK(MPI_Mrecv(&value, 1, MPI_INT, &message, NO_STATUS));
    CHECK(value == !rank);
}

/* A long message waits for its receive, so the one after it is refused. */
static void refusals(void) {
    uint64_t *words = zeroed(MIB);
    int flag;
    if (rank == 1) {
        OK(MPI_Barrier(WORLD));
        for (int seed = 1; seed <= 3; seed += 2) {
            OK(MPI_Recv(words, MIB, MPI_BYTE, 0, 0, WORLD, NO_STATUS));
            CHECK(is_filled(words, MIB, seed));
        }
        return;
    }
    fill(words, MIB, 1);
    OK(MPIX_Try_send(words, MIB, MPI_BYTE, 1, 0, WORLD, &flag));
    CHECK(flag);
    fill(words, MIB, 2);
    OK(MPIX_Try_send(words, MIB, MPI_BYTE, 1, 0, WORLD, &flag));
    CHECK(!flag);
    GIVES_UP(MPIX_Send_until(words, MIB, MPI_BYTE, 1, 0, WORLD, in(SHORT), &flag), flag);
    OK(MPI_Barrier(WORLD));
    fill(words, MIB, 3);
    OK(MPIX_Send_until(words, MIB, MPI_BYTE, 1, 0, WORLD, in(AMPLE), &flag));
    CHECK(flag);
    fill(words, MIB, 4);
}

static int class_of(int code) {
    int class;
    OK(MPI_Error_class(code, &class));
    return class;
}

static void errors(void) {
    int flag, values[2] = {0};
    MPI_Request requests[2];
    MPI_Status statuses[2];
    OK(MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN));
    CHECK(class_of(MPIX_Probe_until(!rank, 0, WORLD, NAN, &flag, NO_STATUS)) == MPI_ERR_ARG);
    CHECK(class_of(MPIX_Try_send(values, 1, MPI_INT, 2, 0, WORLD, &flag)) == MPI_ERR_RANK);
    CHECK(class_of(MPIX_Try_send(values, 1, MPI_INT, !rank, 0, WORLD, NULL)) == MPI_ERR_ARG);
    /* A failure ends the wait for all, and the other request goes on. */
    for (int i = 0; i < 2; i++) OK(MPI_Irecv(&values[i], 1, MPI_INT, !rank, i, WORLD, &requests[i]));
    OK(MPI_Send((int[2]){0}, 2, MPI_INT, !rank, 1, WORLD));
    CHECK(class_of(MPIX_Waitall_until(2, requests, in(AMPLE), &flag, statuses)) == MPI_ERR_IN_STATUS);
    CHECK(MPI_Wtime() < deadline && class_of(statuses[1].MPI_ERROR) == MPI_ERR_TRUNCATE);
    CHECK(statuses[0].MPI_ERROR == MPI_ERR_PENDING);
    OK(MPI_Barrier(WORLD));
    OK(MPI_Cancel(&requests[0]));
    OK(MPIX_Wait_until(&requests[0], in(AMPLE), &flag, NO_STATUS));
    CHECK(flag);
}

/* The ranks wait for each other for `option` seconds, and only a deadline gets them out. */
static void standoff(void) {
    int flag;
    if (rank == 0) GIVES_UP(MPIX_Probe_until(1, 0, WORLD, in(atof(option)), &flag, NO_STATUS), flag);
    OK(MPI_Barrier(WORLD));
}

MAIN(MPI_THREAD_SINGLE, CASE(waits), CASE(probes), CASE(refusals), CASE(errors), CASE(standoff))
