/* Counts the instructions of the calls that carry 8 bytes between two ranks, and fails above their budgets.
 * Run on x86-64: DUNLIN_WAIT=spin mpirun -n 2 instructions
 *
 * Rank 0 single-steps itself, after a pause in which rank 1 does its part. Rank 1 may be late, and a call
 * now and then has a chore to do, so the least of many counts is taken. That does not vary between runs.
 */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
enum { WARM_UPS = 40, TRIALS = 20, WINDOW = 16, TRAP_FLAG = 0x100 };

static int rank, counting;
static volatile long steps;
static double out[WINDOW], in[WINDOW];
static MPI_Request requests[WINDOW];

static void on_step(int signal) { (void)signal, steps++; }

/* The pushes must spare the red zone. */
#define CHANGE_FLAGS(how, bits) \
    __asm__ volatile("sub $128, %%rsp; pushf; " how " %0, (%%rsp); popf; add $128, %%rsp" ::"i"(bits) : "memory", "cc")

#define COUNTED(calls)                       \
    do {                                     \
        if (!counting) {                     \
            calls;                           \
            break;                           \
        }                                    \
        usleep(1000);                        \
        CHANGE_FLAGS("orq", TRAP_FLAG);      \
        calls;                               \
        CHANGE_FLAGS("andq", ~TRAP_FLAG);    \
    } while (0)

static void send_one(void) { MPI_Send(out, 1, MPI_DOUBLE, !rank, 0, WORLD); }
static void receive_one(void) { MPI_Recv(in, 1, MPI_DOUBLE, !rank, 0, WORLD, MPI_STATUS_IGNORE); }

static void send(void) {
    if (rank == 0) COUNTED(send_one());
    else receive_one();
}

static void receive(void) {
    if (rank == 0) COUNTED(receive_one());
    else send_one();
}

static void window(int sends) {
    for (int w = 0; w < WINDOW; w++)
        if (sends) MPI_Isend(out + w, 1, MPI_DOUBLE, !rank, 0, WORLD, requests + w);
        else MPI_Irecv(in + w, 1, MPI_DOUBLE, !rank, 0, WORLD, requests + w);
    MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
}

static void send_window(void) { COUNTED(window(rank == 0)); }
static void receive_window(void) { COUNTED(window(rank == 1)); }
static void barrier(void) { COUNTED(MPI_Barrier(WORLD)); }
static void bcast(void) { COUNTED(MPI_Bcast(in, 1, MPI_DOUBLE, 1, WORLD)); }
static void allreduce(void) { COUNTED(MPI_Allreduce(out, in, 1, MPI_DOUBLE, MPI_SUM, WORLD)); }
static void alltoall(void) { COUNTED(MPI_Alltoall(out, 1, MPI_DOUBLE, in, 1, MPI_DOUBLE, WORLD)); }

static const struct {
    const char *name;
    void (*run)(void);
    long messages, budget;
} CASES[] = {
    {"MPI_Send", send, 1, 220},
    {"MPI_Recv", receive, 1, 310},
    {"MPI_Isend and its wait", send_window, WINDOW, 305},
    {"MPI_Irecv and its wait", receive_window, WINDOW, 410},
    {"MPI_Barrier", barrier, 1, 380},
    {"MPI_Bcast", bcast, 1, 340},
    {"MPI_Allreduce", allreduce, 1, 730},
    {"MPI_Alltoall", alltoall, 1, 640},
};

int main(void) {
    int over = 0;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(WORLD, &rank);
    sigaction(SIGTRAP, &(struct sigaction){.sa_handler = on_step}, NULL);
    for (size_t c = 0; c < sizeof CASES / sizeof *CASES; c++) {
        long least = -1;
        for (int trial = -WARM_UPS; trial < TRIALS; trial++) {
            counting = rank == 0 && trial >= 0, steps = 0;
            CASES[c].run();
            if (counting && (least < 0 || steps < least)) least = steps;
            /* Only rank 0 sends here, so nothing of the next trial is taken early. */
            if (rank == 0) send_one();
            else receive_one();
        }
        if (rank != 0) continue;
        long each = least / CASES[c].messages;
        printf("%-24s %4ld of %4ld%s\n", CASES[c].name, each, CASES[c].budget, each > CASES[c].budget ? "  OVER" : "");
        over |= each > CASES[c].budget || each <= 0;
    }
    MPI_Finalize();
    return over;
}
