/* Legal programs whose needs must grow no faster than their data, and the counters that show their way. */
#include "job.h"

#include <sys/resource.h>

static long peak_kib(void) {
    struct rusage usage;
    CHECK(getrusage(RUSAGE_SELF, &usage) == 0);
    return usage.ru_maxrss;
}

/* As many small collectives as the option says are in flight at once. */
static void many_collectives(void) {
    int count = atoi(option), *in = zeroed(count * size * sizeof *in), *out = zeroed(count * size * sizeof *out);
    MPI_Request *requests = zeroed(count * sizeof *requests);
    for (int i = 0; i < count * size; i++) out[i] = i / size;
    if (rank == 0) OK(MPI_Recv(NULL, 0, MPI_INT, 1, 0, WORLD, NO_STATUS));
    for (int i = 0; i < count; i++) OK(MPI_Ialltoall(out + i * size, 1, MPI_INT, in + i * size, 1, MPI_INT, WORLD, &requests[i]));
    if (rank == 1) OK(MPI_Send(NULL, 0, MPI_INT, 0, 0, WORLD));
    OK(MPI_Waitall(count, requests, MPI_STATUSES_IGNORE));
    for (int i = 0; i < count * size; i++) CHECK(in[i] == i / size);
}

/* Sends are cancelled from the newest to the oldest, while their receiver looks on. */
static void cancelled_flood(void) {
    enum { SENDS = 20000 };
    static MPI_Request requests[SENDS];
    for (int i = 0; rank == 0 && i < SENDS; i++) OK(MPI_Issend(NULL, 0, MPI_INT, 1, i, WORLD, &requests[i]));
    OK(MPI_Barrier(WORLD));
    for (int i = SENDS - 1, is_cancelled; rank == 0 && i > 0; i--) {
        MPI_Status status;
        OK(MPI_Cancel(&requests[i]));
        OK(MPI_Wait(&requests[i], &status));
        OK(MPI_Test_cancelled(&status, &is_cancelled));
        CHECK(is_cancelled);
    }
    OK(MPI_Barrier(WORLD));
    int is_left;
    if (rank == 0) OK(MPI_Wait(&requests[0], NO_STATUS));
    if (rank == 1) OK(MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, NO_STATUS));
    OK(MPI_Iprobe(0, MPI_ANY_TAG, WORLD, &is_left, NO_STATUS));
    CHECK(!is_left);
}

enum { ROWS = 1024, COLUMNS = 4096 };

static void add_columns(void *left, void *right, int *count, MPI_Datatype *type) {
    (void)type;
    for (long i = 0; i < *count; i++) ((double *)right)[i * COLUMNS] += ((double *)left)[i * COLUMNS];
}

/* The scratch for a column is not a matrix. */
static void column(void) {
    double *matrix = zeroed(sizeof *matrix * ROWS * COLUMNS);
    MPI_Datatype cell;
    MPI_Op sum;
    for (long i = 0; i < ROWS; i++) matrix[i * COLUMNS] = i;
    OK(MPI_Type_create_resized(MPI_DOUBLE, 0, COLUMNS * sizeof *matrix, &cell));
    OK(MPI_Type_commit(&cell));
    OK(MPI_Op_create(add_columns, 1, &sum));
    long before = peak_kib();
    OK(MPI_Allreduce(MPI_IN_PLACE, matrix, ROWS, cell, sum, WORLD));
    CHECK(peak_kib() - before < 3 * KIB);
    for (long i = 0; i < ROWS; i++) CHECK(matrix[i * COLUMNS] == i * size);
}

static void counters(void) {
    static const char *const names[] = {"eager_sends", "rendezvous_sends", "unexpected"};
    static char large[MIB];
    MPI_T_pvar_session session, other;
    MPI_T_pvar_handle handles[COUNT(names)];
    MPI_Request request;
    unsigned long long counts[COUNT(names)];
    int index, count, provided;
    OK(MPI_T_init_thread(MPI_THREAD_SINGLE, &provided));
    OK(MPI_T_pvar_session_create(&session));
    OK(MPI_T_pvar_session_create(&other));
    for (int i = 0; i < COUNT(names); i++) {
        OK(MPI_T_pvar_get_index(names[i], MPI_T_PVAR_CLASS_COUNTER, &index));
        OK(MPI_T_pvar_handle_alloc(session, index, NULL, &handles[i], &count));
    }
    /* The last to be sent is received first. */
    if (rank == 0) {
        OK(MPI_Isend(large, MIB, MPI_CHAR, 1, 2, WORLD, &request));
        for (int tag = 1; tag >= 0; tag--) OK(MPI_Send(large, 8, MPI_CHAR, 1, tag, WORLD));
        OK(MPI_Wait(&request, NO_STATUS));
    }
    for (int tag = 0; rank == 1 && tag < 3; tag++) OK(MPI_Recv(large, MIB, MPI_CHAR, 0, tag, WORLD, NO_STATUS));
    for (int i = 0; i < COUNT(names); i++) OK(MPI_T_pvar_read(session, handles[i], &counts[i]));
    CHECK(rank == 0 ? counts[0] == 2 && counts[1] == 1 && counts[2] == 0 : counts[0] + counts[1] == 0 && counts[2] >= 2);
    CHECK(MPI_T_pvar_read(other, handles[0], counts) == MPI_T_ERR_INVALID_HANDLE);
    CHECK(MPI_T_pvar_stop(session, handles[0]) == MPI_T_ERR_PVAR_NO_STARTSTOP);
    CHECK(MPI_T_pvar_reset(session, handles[0]) == MPI_T_ERR_PVAR_NO_WRITE);
    OK(MPI_Finalize());
    unsigned long long last;
    OK(MPI_T_pvar_read(session, handles[0], &last));
    CHECK(last == counts[0]);
    OK(MPI_T_pvar_handle_free(session, &handles[0]));
    OK(MPI_T_pvar_session_free(&session));
    CHECK(MPI_T_pvar_read(other, handles[1], counts) == MPI_T_ERR_INVALID_HANDLE);
    exit(0);
}

MAIN(MPI_THREAD_SINGLE, CASE(many_collectives), CASE(cancelled_flood), CASE(column), CASE(counters))
