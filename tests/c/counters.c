/* MPI_T's performance variables, and jobs for mpirun's --top, --profile and --timeline to show. */
#include "allocations.h"

#include <signal.h>

typedef unsigned long long value;

static MPI_T_pvar_session session;
static char data[MIB];

/* With a communicator, the variable has a value for each of its ranks. */
static MPI_T_pvar_handle variable(const char *name, int class, MPI_Comm *comm) {
    MPI_T_pvar_handle handle;
    int index, bind, count, ranks = 1;
    OK(MPI_T_pvar_get_index(name, class, &index));
    OK(MPI_T_pvar_get_info(index, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, &bind, NULL, NULL, NULL));
    CHECK(bind == (comm ? MPI_T_BIND_MPI_COMM : MPI_T_BIND_NO_OBJECT));
    if (comm) OK(MPI_Comm_size(*comm, &ranks));
    OK(MPI_T_pvar_handle_alloc(session, index, comm, &handle, &count));
    CHECK(count == ranks);
    return handle;
}

static value read_one(MPI_T_pvar_handle handle) {
    value result;
    OK(MPI_T_pvar_read(session, handle, &result));
    return result;
}

/* The option names the counter of the transport that the job uses. */
static void variables(void) {
    enum { TOTAL = MPI_T_PVAR_CLASS_COUNTER, LEVEL = MPI_T_PVAR_CLASS_LEVEL, PEAK = MPI_T_PVAR_CLASS_HIGHWATERMARK };
    MPI_Comm reversed, null = MPI_COMM_NULL;
    MPI_Request requests[50];
    MPI_T_pvar_handle refused;
    int provided, index, count;
    value to[3];
    CHECK(size == 3);
    OK(MPI_Comm_split(WORLD, 0, -rank, &reversed));
    OK(MPI_T_init_thread(MPI_THREAD_SINGLE, &provided));
    OK(MPI_T_pvar_session_create(&session));
    MPI_T_pvar_handle by_peer = variable("peer_bytes_sent", TOTAL, &reversed), sent = variable(option, TOTAL, NULL);

    for (int peer = 1; rank == 0 && peer < 3; peer++) OK(MPI_Send(data, peer == 1 ? 10 : MIB, MPI_CHAR, peer, 0, WORLD));
    if (rank > 0) OK(MPI_Recv(data, MIB, MPI_CHAR, 0, 0, WORLD, NO_STATUS));
    for (int i = 0; i < COUNT(requests); i++) OK(MPI_Irecv(NULL, 0, MPI_INT, 0, 1, MPI_COMM_SELF, &requests[i]));
    MPI_T_pvar_handle posted = variable("posted_receives", LEVEL, NULL), peak = variable("peak_requests", PEAK, NULL);

    long before = allocations;
    OK(MPI_T_pvar_read(session, by_peer, to));
    CHECK(rank == 0 ? to[0] == MIB && to[1] == 10 && to[2] == 0 : to[0] + to[1] + to[2] == 0);
    CHECK(read_one(sent) == (rank == 0 ? MIB + 10 : 0) && read_one(posted) == COUNT(requests));
    CHECK(allocations == before);

    for (int i = 0; i < COUNT(requests); i++) OK(MPI_Send(NULL, 0, MPI_INT, 0, 1, MPI_COMM_SELF));
    OK(MPI_Waitall(COUNT(requests), requests, MPI_STATUSES_IGNORE));
    CHECK(read_one(posted) == 0 && read_one(peak) >= COUNT(requests));

    CHECK(MPI_T_pvar_get_index("posted_receives", TOTAL, &index) == MPI_T_ERR_INVALID_NAME);
    OK(MPI_T_pvar_get_index("peer_bytes_sent", TOTAL, &index));
    CHECK(MPI_T_pvar_handle_alloc(session, index, NULL, &refused, &count) == MPI_T_ERR_INVALID);
    CHECK(MPI_T_pvar_handle_alloc(session, index, &null, &refused, &count) == MPI_T_ERR_INVALID);
    CHECK(MPI_T_pvar_read(session, sent, NULL) == MPI_T_ERR_INVALID);
    OK(MPI_Comm_free(&reversed));
    CHECK(MPI_T_pvar_read(session, by_peer, to) == MPI_T_ERR_INVALID);
}

static void compute(double seconds) {
    for (double end = seconds_on(CLOCK_MONOTONIC) + seconds; seconds_on(CLOCK_MONOTONIC) < end;) {}
}

/* Rank 0 computes, and then sends more to each rank than to the one before. The option is the number of steps. */
static void late(void) {
    if (rank == 0) puts("started"), fflush(stdout);
    for (int step = 0; step < atoi(option); step++) {
        if (rank == 0) compute(0.02);
        for (int peer = 1; rank == 0 && peer < size; peer++) OK(MPI_Send(data, peer * 64 * KIB, MPI_CHAR, peer, 7, WORLD));
        if (rank > 0) OK(MPI_Recv(data, MIB, MPI_CHAR, 0, 7, WORLD, NO_STATUS));
    }
}

/* Rank 0 sends a message and never comes back to MPI: it computes, or with an option it is killed. */
static void away(void) {
    if (rank == 0) {
        OK(MPI_Ssend(data, 1000, MPI_CHAR, 1, 3, WORLD));
        puts("started"), fflush(stdout);
        compute(*option ? 0.5 : 60);
        raise(SIGKILL);
    }
    if (rank == 1) OK(MPI_Recv(data, 1000, MPI_CHAR, 0, 3, WORLD, NO_STATUS));
    OK(MPI_Probe(0, 4, WORLD, NO_STATUS));
}

/* Two ranks that are never idle. The option is the number of round trips. */
static void busy(void) {
    if (rank == 0) puts("started"), fflush(stdout);
    for (long trip = atol(option); trip > 0; trip--) {
        if (rank == 0) OK(MPI_Send(data, 8, MPI_CHAR, 1, 0, WORLD));
        OK(MPI_Recv(data, 8, MPI_CHAR, !rank, 0, WORLD, NO_STATUS));
        if (rank == 1) OK(MPI_Send(data, 8, MPI_CHAR, 0, 0, WORLD));
    }
}

MAIN(MPI_THREAD_SINGLE, CASE(variables), CASE(late), CASE(away), CASE(busy))
