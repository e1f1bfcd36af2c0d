/* Loans, and buffers from MPI_Alloc_mem. */
#include "job.h"

#include <mpix.h>

static const long SIZES[] = {0, 8, 40, 48, 4 * KIB, 16 * KIB + 8, 100 * KIB + 8, MIB, 3 * MIB + 8};

static uint64_t *written(long bytes, uint64_t seed) {
    uint64_t *loan;
    OK(MPIX_Loan_alloc(bytes, &loan));
    CHECK((uintptr_t)loan % 128 == 0);
    fill(loan, bytes, seed);
    return loan;
}

static int fails(int code, int wanted, const char *words) {
    int class, length;
    char text[MPI_MAX_ERROR_STRING];
    OK(MPI_Error_class(code, &class));
    OK(MPI_Error_string(code, text, &length));
    return class == wanted && strstr(text, words);
}

static void return_errors(void) {
    OK(MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN));
    OK(MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN));
}

/* Each way to send with each way to receive, round a ring. All send first, which a loan allows at any size. */
static void mixed(void) {
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    uint64_t *out = zeroed(4 * MIB), *own = zeroed(4 * MIB);
    for (int way = 0; way < 6 * COUNT(SIZES); way++) {
        int bytes = SIZES[way / 6], count;
        MPI_Request send = MPI_REQUEST_NULL;
        if (way % 2) {
            OK(MPIX_Loan_send(written(bytes + 64, way), bytes, next, way, WORLD));
        } else {
            fill(out, bytes, way);
            OK(MPI_Isend(out, bytes, MPI_BYTE, next, way, WORLD, &send));
        }
        uint64_t *in = own;
        MPI_Status status;
        MPI_Message message;
        if (way % 3 == 0) OK(MPI_Recv(in, 4 * MIB, MPI_BYTE, previous, MPI_ANY_TAG, WORLD, &status));
        if (way % 3 == 1) OK(MPIX_Loan_recv(&in, previous, MPI_ANY_TAG, WORLD, &status));
        if (way % 3 == 2) {
            OK(MPI_Mprobe(MPI_ANY_SOURCE, way, WORLD, &message, NO_STATUS));
            OK(MPIX_Loan_mrecv(&in, &message, &status));
            CHECK(message == MPI_MESSAGE_NULL);
        }
        OK(MPI_Get_count(&status, MPI_BYTE, &count));
        CHECK(count == bytes && status.MPI_SOURCE == previous && status.MPI_TAG == way && is_filled(in, bytes, way));
        if (in != own) OK(MPIX_Loan_free(in));
        OK(MPI_Wait(&send, NO_STATUS));
    }
}

/* More loans than a queue or the credit holds, from a sender that goes straight on to MPI_Finalize. */
static void burst(void) {
    if (rank == 1) usleep(100000);
    for (int i = 0; i < 20000; i++) {
        uint64_t *in;
        if (rank == 0) OK(MPIX_Loan_send(written(64, i), 64, 1, 0, WORLD));
        if (rank == 1) OK(MPIX_Loan_recv(&in, 0, 0, WORLD, NO_STATUS));
        if (rank == 1) CHECK(is_filled(in, 64, i) && MPIX_Loan_free(in) == MPI_SUCCESS);
    }
}

/* With an arena of 4 MiB. */
static void mistakes(void) {
    return_errors();
    const char *not_held = "not that of a loan";
    uint64_t *loan = written(KIB, 1), *in, *buffer, own[16];
    OK(MPI_Alloc_mem(MIB, MPI_INFO_NULL, &buffer));
    void *strangers[] = {own, loan + 1, loan + 16, buffer};
    for (int i = 0; i < COUNT(strangers); i++) {
        CHECK(fails(MPIX_Loan_send(strangers[i], 8, 0, 0, WORLD), MPI_ERR_BUFFER, not_held));
        CHECK(fails(MPIX_Loan_free(strangers[i]), MPI_ERR_BUFFER, not_held));
    }
    CHECK(fails(MPI_Free_mem(loan), MPI_ERR_BASE, "did not come from MPI_Alloc_mem"));
    CHECK(fails(MPIX_Loan_alloc(-1, &in), MPI_ERR_COUNT, "negative"));
    CHECK(fails(MPIX_Loan_alloc(8, NULL), MPI_ERR_ARG, "baseptr"));
    CHECK(fails(MPIX_Loan_alloc(3 * MIB, &in), MPI_ERR_NO_MEM, "arena of 4194304 bytes has no room for a loan of 3145728"));
    CHECK(fails(MPIX_Loan_alloc(INTPTR_MAX, &in), MPI_ERR_NO_MEM, "DUNLIN_ARENA"));
    CHECK(fails(MPIX_Loan_send(loan, KIB + 1, 0, 0, WORLD), MPI_ERR_COUNT, "longer than its loan"));
    CHECK(fails(MPIX_Loan_send(loan, KIB, 2, 0, WORLD), MPI_ERR_RANK, "no rank 2"));
    CHECK(fails(MPIX_Loan_recv(&in, 0, -5, WORLD, NO_STATUS), MPI_ERR_TAG, "-5"));
    OK(MPIX_Loan_free(NULL));

    /* A loan that was refused is still the caller's. */
    OK(MPIX_Loan_send(loan, KIB, !rank, 0, WORLD));
    CHECK(fails(MPIX_Loan_send(loan, KIB, !rank, 0, WORLD), MPI_ERR_BUFFER, not_held));
    CHECK(fails(MPIX_Loan_free(loan), MPI_ERR_BUFFER, not_held));
    OK(MPIX_Loan_recv(&in, !rank, 0, WORLD, NO_STATUS));
    CHECK(is_filled(in, KIB, 1) && fails(MPIX_Loan_send(in, KIB, !rank, 0, WORLD), MPI_ERR_BUFFER, not_held));
    OK(MPIX_Loan_free(in));
    CHECK(fails(MPIX_Loan_free(in), MPI_ERR_BUFFER, not_held));
    OK(MPI_Free_mem(buffer));
}

static void sender_dies(void) {
    for (int tag = 0; rank == 1 && tag < 2; tag++) OK(MPIX_Loan_send(written(MIB, tag), MIB, 0, tag, WORLD));
    if (rank == 1) _exit(0);
    return_errors();
    uint64_t *held, *later;
    OK(MPIX_Loan_recv(&held, 1, 0, WORLD, NO_STATUS));
    CHECK(fails(MPIX_Loan_recv(&later, 1, 2, WORLD, NO_STATUS), MPI_ERR_PROC_ABORTED, "has died"));
    OK(MPIX_Loan_recv(&later, 1, 1, WORLD, NO_STATUS));
    CHECK(is_filled(held, MIB, 0) && is_filled(later, MIB, 1));
    OK(MPIX_Loan_free(held));
    OK(MPIX_Loan_free(later));
    held = written(MIB, 0);
    CHECK(fails(MPIX_Loan_send(held, MIB, 1, 0, WORLD), MPI_ERR_PROC_ABORTED, "has died"));
    OK(MPIX_Loan_free(held));
}

/* With an arena of 4 MiB. Rank 1 dies with one loan in its hands, and one that it has not received. */
static void reader_dies(void) {
    uint64_t *loan;
    if (rank == 1) {
        OK(MPIX_Loan_recv(&loan, 0, 0, WORLD, NO_STATUS));
        _exit(MPI_Recv(NULL, 0, MPI_BYTE, 0, 1, WORLD, NO_STATUS));
    }
    return_errors();
    for (int i = 0; i < 2; i++) OK(MPIX_Loan_send(written(MIB, 0), MIB, 1, 0, WORLD));
    CHECK(fails(MPIX_Loan_alloc(3 * MIB, &loan), MPI_ERR_NO_MEM, "arena"));
    OK(MPI_Send(NULL, 0, MPI_BYTE, 1, 1, WORLD));
    for (int tries = 0; MPIX_Loan_alloc(3 * MIB, &loan) != MPI_SUCCESS; usleep(10000)) CHECK(++tries < 1000);
}

/* From and to both kinds of memory, at odd offsets, into a longer buffer, and into one with gaps. */
static void buffers(void) {
    uint64_t *out[2] = {zeroed(4 * MIB)}, *in[2] = {zeroed(4 * MIB)};
    OK(MPI_Alloc_mem(3 * MIB + KIB, MPI_INFO_NULL, &out[1]));
    OK(MPI_Alloc_mem(3 * MIB + KIB, MPI_INFO_NULL, &in[1]));
    for (int way = 0; way < 4 * COUNT(SIZES); way++) {
        long bytes = SIZES[way / 4];
        uint64_t *from = out[way % 2] + 3, *into = in[way / 2 % 2] + 5;
        fill(from, bytes, 2 * way + rank);
        into[bytes / 8] = 7;
        OK(MPI_Sendrecv(from, bytes, MPI_BYTE, !rank, 0, into, bytes + 8, MPI_BYTE, !rank, 0, WORLD, NO_STATUS));
        CHECK(is_filled(into, bytes, 2 * way + !rank) && into[bytes / 8] == 7);
    }
    MPI_Datatype column;
    OK(MPI_Type_vector(MIB / 8, 1, 2, MPI_UINT64_T, &column));
    OK(MPI_Type_commit(&column));
    fill(out[1], MIB, 0);
    OK(MPI_Sendrecv(out[1], MIB / 8, MPI_UINT64_T, !rank, 0, in[1], 1, column, !rank, 0, WORLD, NO_STATUS));
    OK(MPI_Allreduce(MPI_IN_PLACE, out[1], MIB / 8, MPI_UINT64_T, MPI_SUM, WORLD));
    for (long i = 0; i < MIB / 8; i++) CHECK(in[1][2 * i] == scramble(i) && out[1][i] == 2 * scramble(i));
    OK(MPI_Free_mem(out[1]));
    /* Programs do use such memory after the end. */
    OK(MPI_Finalize());
    exit(in[1][2] != scramble(1));
}

static void residency(void) {
    long before = resident();
    char *buffer;
    OK(MPI_Alloc_mem(64 * MIB, MPI_INFO_NULL, &buffer));
    CHECK(before < 16 * MIB && resident() < before + MIB);
    memset(buffer, 1, 64 * MIB);
    OK(MPI_Free_mem(buffer));
    CHECK(resident() < before + MIB);
    for (int i = 0; i < 200; i++) {
        OK(MPIX_Loan_send(written(MIB, i), MIB, !rank, 0, WORLD));
        OK(MPIX_Loan_recv(&buffer, !rank, 0, WORLD, NO_STATUS));
        OK(MPIX_Loan_free(buffer));
    }
    CHECK(resident() < before + 8 * MIB);
}

int main(int argc, char **argv) {
    const struct test_case cases[] = {CASE(mixed),       CASE(burst),   CASE(mistakes), CASE(sender_dies),
                                      CASE(reader_dies), CASE(buffers), CASE(residency)};
    /* A forked job goes on when one of its ranks exits with status 0. */
    int provided, forks = argc > 1 && strstr(argv[1], "_dies");
    OK(forks ? MPIX_Init_forked(2, MPI_THREAD_SINGLE, &provided) : MPI_Init(NULL, NULL));
    OK(MPI_Comm_rank(WORLD, &rank));
    OK(MPI_Comm_size(WORLD, &size));
    run_case(argc, argv, cases, COUNT(cases));
    return MPI_Finalize();
}
