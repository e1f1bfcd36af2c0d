/* Jobs that hang, and correct ones that look for a while as if they did. */
#include "job.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>

static char large[4 * MIB];
static int word, other_word;

static void receive_from(int source, int tag) { OK(MPI_Recv(&word, 1, MPI_INT, source, tag, WORLD, NO_STATUS)); }

static void tell_all(void) {
    for (int peer = 0; peer < size; peer++)
        if (peer != rank) OK(MPI_Send(&other_word, 1, MPI_INT, peer, 0, WORLD));
}

/* ---- Deadlocks ---- */

static void ring(void) {
    OK(MPI_Barrier(WORLD));
    receive_from((rank + 1) % size, 7);
}

static void large_sends(void) { MPI_Send(large, sizeof large, MPI_CHAR, rank ^ 1, 3, WORLD); }

static void roots(void) { MPI_Bcast(&word, 1, MPI_INT, rank == 0 ? 1 : 0, WORLD), MPI_Barrier(WORLD); }

static void kinds(void) {
    OK(MPI_Barrier(WORLD));
    if (rank == 0) MPI_Reduce(&word, &other_word, 1, MPI_INT, MPI_SUM, 0, WORLD);
    else MPI_Bcast(&word, 1, MPI_INT, 0, WORLD);
}

static void missing_member(void) {
    if (rank == 2) receive_from(0, 1);
    else MPI_Allreduce(&word, &other_word, 1, MPI_INT, MPI_SUM, WORLD);
}

static void wildcard(void) {
    if (rank == 0) receive_from(MPI_ANY_SOURCE, MPI_ANY_TAG);
}

/* With MPI_THREAD_MULTIPLE it is no error, since another thread might cancel the receive. */
static void finalized_source(void) {
    MPI_Request request;
    if (rank == 0) MPI_Irecv(&word, 1, MPI_INT, 1, 0, WORLD, &request), MPI_Wait(&request, NO_STATUS);
}

/* The first rank's call fails on its arguments, so the others never hear of it. */
static void failed_group(void) {
    MPI_Group group;
    MPI_Comm comm;
    OK(MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN));
    OK(MPI_Comm_group(WORLD, &group));
    CHECK(MPI_Comm_create_group(WORLD, group, rank == 0 ? -5 : 5, &comm) != MPI_SUCCESS);
    MPI_Barrier(WORLD);
}

static void failed_far_side(void) {
    MPI_Comm half, both;
    OK(MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN));
    OK(MPI_Comm_split(WORLD, rank % 2, 0, &half));
    OK(MPI_Comm_set_name(half, "half"));
    CHECK(MPI_Intercomm_create(half, rank % 2 ? 99 : 0, WORLD, 1 - rank % 2, 0, &both) != MPI_SUCCESS);
    MPI_Barrier(WORLD);
}

static void wrong_tags(void) {
    MPI_Comm reversed;
    MPI_Request requests[4];
    OK(MPI_Comm_split(WORLD, 0, -rank, &reversed));
    OK(MPI_Comm_set_name(reversed, "my {halo}"));
    if (rank == 0) {
        for (int tag = 1; tag <= 2; tag++) OK(MPI_Irecv(large + tag, 1, MPI_CHAR, 0, tag, reversed, &requests[tag]));
        OK(MPI_Ibarrier(WORLD, &requests[0]));
        MPI_Waitall(2, requests + 1, MPI_STATUSES_IGNORE);
    }
    for (int times = 0; times < 3; times++) OK(MPI_Send(&word, 1, MPI_INT, 1, 9, reversed));
    MPI_Probe(0, MPI_ANY_TAG, WORLD, NO_STATUS);
}

/* Each rank blocks in a call of its own, with itself. */
static void every_call(void) {
    MPI_Comm self = MPI_COMM_SELF, comm;
    MPI_Request request;
    MPI_Message message;
    void *buffer;
    int number;
    if (rank < 2) OK(MPI_Irecv(&word, 1, MPI_INT, 0, 0, self, &request));
    switch (rank) {
    case 0: MPI_Waitany(1, &request, &number, NO_STATUS); break;
    case 1: MPI_Waitsome(1, &request, &number, &other_word, MPI_STATUSES_IGNORE); break;
    case 2: MPI_Ssend(&word, 1, MPI_INT, 0, 0, self); break;
    case 3: MPI_Rsend(large, sizeof large, MPI_CHAR, 0, 0, WORLD); break;
    case 4: MPI_Mprobe(0, 0, self, &message, NO_STATUS); break;
    case 5: MPI_Sendrecv(&word, 1, MPI_INT, 0, 0, &number, 1, MPI_INT, 0, 1, self, NO_STATUS); break;
    case 6: MPI_Sendrecv_replace(&word, 1, MPI_INT, 0, 0, 0, 1, self, NO_STATUS); break;
    case 7: MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &comm); break;
    case 8:
        OK(MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0));
        OK(MPI_Bsend(large, sizeof large, MPI_CHAR, 0, 0, WORLD));
        MPI_Buffer_detach(&buffer, &number);
        break;
    default:
        OK(MPI_Isend(large, sizeof large, MPI_CHAR, 0, 0, WORLD, &request));
        OK(MPI_Request_free(&request));
    }
}

static void *receive_tag_5(void *unused) {
    MPI_Recv(&other_word, 1, MPI_INT, rank ^ 1, 5, WORLD, NO_STATUS);
    return unused;
}

/* On rank 1 the main thread has ended. */
static void two_threads(void) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, receive_tag_5, NULL) == 0);
    if (rank == 1) pthread_exit(NULL);
    receive_from(rank ^ 1, 6);
}

/* ---- Hangs that are not proved to be deadlocks ---- */

/* Rank 0 computes, rank 1 polls, rank 2 is stopped, and the others wait. */
static void mixed(void) {
    MPI_Request request;
    OK(MPI_Barrier(WORLD));
    puts("up"), fflush(stdout);
    if (rank == 0) pause();
    if (rank == 1) {
        OK(MPI_Irecv(&word, 1, MPI_INT, 0, 4, WORLD, &request));
        /* It slows down after a quick start. */
        for (int done = 0, polls = 0; !done; polls++) {
            OK(MPI_Test(&request, &done, NO_STATUS));
            if (polls > 32) usleep(4000);
        }
    }
    if (rank == 2) raise(SIGSTOP);
    receive_from(0, 4);
}

/* ---- Correct programs. The option is for how many seconds all other ranks wait for rank 0. ---- */

static void dawdle(void) { sleep(atoi(option)); }

static void computes(void) {
    if (rank == 0) dawdle();
    OK(MPI_Barrier(WORLD));
}

static void *send_late(void *unused) {
    dawdle();
    tell_all();
    OK(MPI_Send(&other_word, 1, MPI_INT, 0, 0, WORLD));
    return unused;
}

static void late_thread(void) {
    pthread_t thread;
    if (rank == 0) CHECK(pthread_create(&thread, NULL, send_late, NULL) == 0);
    receive_from(0, 0);
    if (rank == 0) pthread_join(thread, NULL);
}

static void polls_then_sends(void) {
    if (rank != 0) return receive_from(0, 0);
    for (double start = MPI_Wtime(); MPI_Wtime() < start + atoi(option); usleep(50))
        OK(MPI_Iprobe(1, 0, WORLD, &word, NO_STATUS));
    tell_all();
}

static void add_slowly(void *in, void *inout, int *count, MPI_Datatype *type) {
    static int calls;
    if (calls++ == 0) dawdle();
    *(int *)inout += *(int *)in, (void)count, (void)type;
}

static void slow_reduction(void) {
    MPI_Op op;
    OK(MPI_Op_create(add_slowly, 1, &op));
    OK(MPI_Reduce(&word, &other_word, 1, MPI_INT, op, 0, WORLD));
    OK(MPI_Barrier(WORLD));
}

/* Rank 0 has reported that it is blocked, and is then stopped with its message waiting. */
static void stopped(void) {
    int process = getpid();
    OK(MPI_Bcast(&process, 1, MPI_INT, 0, WORLD));
    if (rank == 0) return receive_from(1, 1), tell_all();
    if (rank == 1) {
        sleep(2);
        CHECK(kill(process, SIGSTOP) == 0);
        if (fork() == 0) dawdle(), _exit(kill(process, SIGCONT));
        OK(MPI_Send(&word, 1, MPI_INT, 0, 1, WORLD));
    }
    receive_from(0, 0);
}

static void slow_child(void) {
    MPI_Comm other;
    char *arguments[] = {"slow_child", (char *)option, NULL};
    OK(MPI_Comm_get_parent(&other));
    int is_child = other != MPI_COMM_NULL;
    if (is_child) dawdle();
    else OK(MPI_Comm_spawn(program_invocation_name, arguments, 1, MPI_INFO_NULL, 0, WORLD, &other, MPI_ERRCODES_IGNORE));
    OK(MPI_Barrier(other));
    OK(MPI_Comm_disconnect(&other));
}

static void connect_times_out(void) {
    char port[MPI_MAX_PORT_NAME];
    MPI_Info info;
    MPI_Comm comm;
    OK(MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN));
    if (rank == 1) OK(MPI_Open_port(MPI_INFO_NULL, port));
    OK(MPI_Bcast(port, sizeof port, MPI_CHAR, 1, WORLD));
    OK(MPI_Info_create(&info));
    OK(MPI_Info_set(info, "timeout", option));
    if (rank == 0) CHECK(MPI_Comm_connect(port, info, 0, MPI_COMM_SELF, &comm) != MPI_SUCCESS);
    OK(MPI_Barrier(WORLD));
}

/* Once the file "held" is there, rank 0 sends a message that the network holds up. The option is its size. */
static void held_up(void) {
    OK(MPI_Barrier(WORLD));
    puts("up"), fflush(stdout);
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == 0) {
        while (access("held", F_OK) != 0) usleep(10000);
        OK(MPI_Isend(large, atoi(option), MPI_CHAR, 1, 1, WORLD, &request));
        receive_from(1, 0);
    } else {
        OK(MPI_Recv(large, sizeof large, MPI_CHAR, 0, 1, WORLD, NO_STATUS));
        tell_all();
    }
    OK(MPI_Wait(&request, NO_STATUS));
}

MAIN(MPI_THREAD_MULTIPLE, CASE(ring), CASE(large_sends), CASE(roots), CASE(kinds), CASE(missing_member),
     CASE(wildcard), CASE(finalized_source), CASE(failed_group), CASE(failed_far_side), CASE(wrong_tags),
     CASE(every_call), CASE(two_threads), CASE(mixed), CASE(computes), CASE(late_thread), CASE(polls_then_sends),
     CASE(slow_reduction), CASE(stopped), CASE(slow_child), CASE(connect_times_out), CASE(held_up))
