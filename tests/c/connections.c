/* What connections must outlast, and where they must not listen. The cases are run by cluster/connections.sh. */
#include "job.h"

#include <signal.h>

static const char *program;

static void say_up(void) { printf("up %d\n", getpid()), fflush(stdout); }

/* Two ranks in three stop, each at another step, with their first messages under way. */
static void stops(void) {
    enum { MESSAGES = 32, BYTES = 60 * KIB };
    static uint64_t out[BYTES / 8], in[2][MESSAGES][BYTES / 8];
    MPI_Request requests[2][2][MESSAGES];
    int peers[] = {(rank + 1) % size, (rank + size - 1) % size}, is_done;
    fill(out, BYTES, rank);
    for (int side = 0; side < 2; side++)
        for (int i = 0; i < MESSAGES; i++) {
            OK(MPI_Irecv(in[side][i], BYTES, MPI_BYTE, peers[side], 0, WORLD, &requests[0][side][i]));
            OK(MPI_Isend(out, BYTES, MPI_BYTE, peers[side], 0, WORLD, &requests[1][side][i]));
        }
    for (int polls = 0; polls < rank; polls++, usleep(10000)) OK(MPI_Request_get_status(***requests, &is_done, NO_STATUS));
    if (rank % 3 != 2) say_up(), raise(SIGSTOP);
    OK(MPI_Waitall(4 * MESSAGES, **requests, MPI_STATUSES_IGNORE));
    for (int side = 0; side < 2; side++)
        for (int i = 0; i < MESSAGES; i++) CHECK(is_filled(in[side][i], BYTES, peers[side]));
}

/* The second argument names the child's host, if any. The child lists what listens, before and after it joins. */
static void spawns(void) {
    MPI_Comm child;
    MPI_Info info;
    MPI_Info_create(&info);
    if (*option) MPI_Info_set(info, "host", option);
    OK(MPI_Comm_spawn(program, (char *[]){"child", NULL}, 1, info, 0, MPI_COMM_SELF, &child, MPI_ERRCODES_IGNORE));
    OK(MPI_Barrier(child));
    OK(MPI_Comm_disconnect(&child));
    MPI_Info_free(&info);
}

static void list_listeners(void) { CHECK(system("ss -Hltn 'sport != 22' | awk '{ print \"listens\", $4 }'") == 0); }

static void child(void) {
    MPI_Comm parent;
    list_listeners();
    OK(MPI_Comm_get_parent(&parent));
    OK(MPI_Barrier(parent));
    OK(MPI_Comm_disconnect(&parent));
}

/* Rank 0 connects to a port of rank 1, which never accepts. */
static void queues(void) {
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm link;
    if (rank == 1) OK(MPI_Open_port(MPI_INFO_NULL, port));
    OK(MPI_Bcast(port, sizeof port, MPI_CHAR, 1, WORLD));
    say_up();
    if (rank == 1) pause();
    MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &link);
}

int main(int argc, char **argv) {
    const struct test_case cases[] = {CASE(stops), CASE(spawns), CASE(child), CASE(queues)};
    program = argv[0];
    if (argc > 1 && strcmp(argv[1], "child") == 0) list_listeners();
    join(MPI_THREAD_SINGLE);
    run_case(argc, argv, cases, COUNT(cases));
    return MPI_Finalize();
}
