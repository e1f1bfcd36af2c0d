/* Bad arguments. Each must give its class, and a text of one line that names the call and the cause. */
#include "job.h"

static int failures, data[4], other[4], number;

static void expect(int code, int expected, const char *call, const char *words) {
    int class, length;
    char text[MPI_MAX_ERROR_STRING];
    MPI_Error_class(code, &class);
    MPI_Error_string(code, text, &length);
    int is_clear = memmem(text, length, call, strcspn(call, "(")) && strstr(text, words) && !strchr(text, '\n');
    if (class == expected && is_clear) return;
    fprintf(stderr, "%s: wanted class %d and \"%s\", got %d and \"%s\"\n", call, expected, words, class, text);
    failures++;
}

#define FAILS(class, words, call) expect(call, MPI_ERR_##class, #call, words)

static void numbers(void) {
    MPI_Request request;
    MPI_Datatype type;
    FAILS(RANK, "no rank 2;", MPI_Send(data, 1, MPI_INT, 2, 0, WORLD));
    FAILS(RANK, "no rank -77;", MPI_Recv(data, 1, MPI_INT, -77, 0, WORLD, NO_STATUS));
    FAILS(RANK, "rank", MPI_Isend(data, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &request));
    FAILS(RANK, "2147483647", MPI_Probe(INT32_MAX, 0, WORLD, NO_STATUS));
    FAILS(RANK, "no rank 2;", MPI_Sendrecv(data, 1, MPI_INT, 0, 0, other, 1, MPI_INT, 2, 0, WORLD, NO_STATUS));
    FAILS(TAG, "-77", MPI_Send(data, 1, MPI_INT, 0, -77, WORLD));
    FAILS(TAG, "tag", MPI_Ssend(data, 1, MPI_INT, 0, MPI_ANY_TAG, WORLD));
    FAILS(TAG, "-77", MPI_Irecv(data, 1, MPI_INT, 0, -77, WORLD, &request));
    FAILS(COUNT, "-1", MPI_Send(data, -1, MPI_INT, 0, 0, WORLD));
    FAILS(COUNT, "-5", MPI_Recv(data, -5, MPI_INT, 0, 0, WORLD, NO_STATUS));
    FAILS(COUNT, "", MPI_Send_c(data, INT64_MAX, MPI_INT, 0, 0, WORLD));
    FAILS(COUNT, "-1", MPI_Allreduce(data, other, -1, MPI_INT, MPI_SUM, WORLD));
    FAILS(COUNT, "-3", MPI_Allgatherv(data, 1, MPI_INT, other, (int[]){-3, -3}, data, MPI_INT, WORLD));
    FAILS(COUNT, "-1", MPI_Type_contiguous(-1, MPI_INT, &type));
    FAILS(ROOT, "be 2;", MPI_Bcast(data, 1, MPI_INT, 2, WORLD));
    FAILS(ROOT, "-77", MPI_Reduce(data, other, 1, MPI_INT, MPI_SUM, -77, WORLD));
    FAILS(ROOT, "root", MPI_Gather(data, 1, MPI_INT, other, 1, MPI_INT, MPI_ROOT, WORLD));
    FAILS(OP, "MPI_BAND", MPI_Allreduce(data, other, 1, MPI_FLOAT, MPI_BAND, WORLD));
    FAILS(OP, "MPI_MAXLOC", MPI_Allreduce(data, other, 1, MPI_INT, MPI_MAXLOC, WORLD));
    FAILS(OP, "MPI_REPLACE", MPI_Scan(data, other, 1, MPI_INT, MPI_REPLACE, WORLD));
    FAILS(BUFFER, "null", MPI_Send(NULL, 1, MPI_INT, 0, 0, WORLD));
    FAILS(BUFFER, "MPI_IN_PLACE", MPI_Allreduce(data, data, 1, MPI_INT, MPI_SUM, WORLD));
    FAILS(BUFFER, "attach", MPI_Bsend(data, 1, MPI_INT, 0, 0, WORLD));
    FAILS(ARG, "request", MPI_Irecv(data, 1, MPI_INT, 0, 0, WORLD, NULL));
    FAILS(ARG, "rank", MPI_Comm_rank(WORLD, NULL));
    MPI_Type_contiguous(2, MPI_INT, &type);
    FAILS(TYPE, "commit", MPI_Send(data, 1, type, 0, 0, WORLD));
    OK(MPI_Send(data, 4, MPI_INT, !rank, 3, WORLD));
    FAILS(TRUNCATE, "16 bytes (tag 3) to a 4-byte", MPI_Recv(data, 1, MPI_INT, !rank, 3, WORLD, NO_STATUS));
}

static void bad_comm(void *comm, const char *words) {
    MPI_Comm copy = comm;
    FAILS(COMM, words, MPI_Send(data, 1, MPI_INT, 0, 0, comm));
    FAILS(COMM, words, MPI_Iprobe(0, 0, comm, &number, NO_STATUS));
    FAILS(COMM, words, MPI_Barrier(comm));
    FAILS(COMM, words, MPI_Allreduce(data, other, 1, MPI_INT, MPI_SUM, comm));
    FAILS(COMM, words, MPI_Comm_size(comm, &number));
    FAILS(COMM, words, MPI_Comm_set_name(comm, ""));
    FAILS(COMM, words, MPI_Comm_free(&copy));
    FAILS(COMM, words, MPI_Comm_dup(comm, &copy));
}

static void bad_type(void *type, const char *words) {
    MPI_Datatype copy = type;
    FAILS(TYPE, words, MPI_Recv(data, 1, type, 0, 0, WORLD, NO_STATUS));
    FAILS(TYPE, words, MPI_Bcast(data, 1, type, 0, WORLD));
    FAILS(TYPE, words, MPI_Allreduce(data, other, 1, type, MPI_SUM, WORLD));
    FAILS(TYPE, words, MPI_Type_free(&copy));
    FAILS(TYPE, words, MPI_Type_vector(1, 1, 1, type, &copy));
}

static void bad_op(void *op, const char *words) {
    MPI_Op copy = op;
    FAILS(OP, words, MPI_Allreduce(data, other, 1, MPI_INT, op, WORLD));
    FAILS(OP, words, MPI_Reduce_local(data, other, 1, MPI_INT, op));
    FAILS(OP, words, MPI_Op_free(&copy));
}

static void bad_group(void *group, const char *words) {
    MPI_Group copy = group;
    MPI_Comm comm;
    FAILS(GROUP, words, MPI_Group_size(group, &number));
    FAILS(GROUP, words, MPI_Comm_create(WORLD, group, &comm));
    FAILS(GROUP, words, MPI_Group_free(&copy));
}

static void bad_request(void *request, const char *words) {
    MPI_Request copy = request;
    FAILS(REQUEST, words, MPI_Start(&copy));
    FAILS(REQUEST, words, MPI_Cancel(&copy));
    FAILS(REQUEST, words, MPI_Request_free(&copy));
    if (request == MPI_REQUEST_NULL) return;
    FAILS(REQUEST, words, MPI_Wait(&copy, NO_STATUS));
    FAILS(REQUEST, words, MPI_Test(&copy, &number, NO_STATUS));
    FAILS(REQUEST, words, MPI_Waitany(1, &copy, &number, NO_STATUS));
    FAILS(REQUEST, words, MPI_Waitall(1, &copy, MPI_STATUSES_IGNORE));
}

static void bad_message(void *message, const char *words) {
    MPI_Message copy = message;
    FAILS(REQUEST, words, MPI_Mrecv(data, 1, MPI_INT, &copy, NO_STATUS));
}

static void bad_info(void *info, const char *words) {
    MPI_Info copy = info;
    FAILS(INFO, words, MPI_Info_set(info, "key", "value"));
    FAILS(INFO, words, MPI_Info_free(&copy));
}

static void bad_handler(void *handler, const char *words) {
    MPI_Errhandler copy = handler;
    FAILS(ERRHANDLER, words, MPI_Comm_set_errhandler(WORLD, handler));
    FAILS(ERRHANDLER, words, MPI_Errhandler_free(&copy));
}

static void try_handles(void (*use)(void *, const char *), void *null, void *freed) {
    use(null, "_NULL");
    use(freed, "freed");
    void *garbage[] = {NULL, (void *)-1, (void *)0xdeadbeef, (void *)0x7fffffff, (void *)0x12345678, data};
    for (int i = 0; i < COUNT(garbage); i++) use(garbage[i], "");
    use(use == bad_comm ? (void *)MPI_INT : (void *)WORLD, "");
}

/* The freed object's place is taken by a new one before its handle is tried. */
#define HANDLES(use, Type, null, make, unmake) \
    do {                                       \
        Type made, freed;                      \
        OK(make);                              \
        freed = made;                          \
        OK(unmake);                            \
        OK(make);                              \
        try_handles(use, null, freed);         \
        OK(unmake);                            \
    } while (0)

static void keep(void *from, void *into, int *count, MPI_Datatype *type) {}
static void ignore(MPI_Comm *comm, int *code, ...) {}

static int claim(MPI_Message *message) {
    return MPI_Send(data, 1, MPI_INT, rank, 0, WORLD) || MPI_Mprobe(rank, 0, WORLD, message, NO_STATUS);
}

static int single(MPI_Group *group) {
    MPI_Group all;
    return MPI_Comm_group(WORLD, &all) || MPI_Group_incl(all, 1, &rank, group);
}

int main(void) {
    init_with_errors_returned();
    MPI_Comm_rank(WORLD, &rank);
    numbers();
    HANDLES(bad_comm, MPI_Comm, MPI_COMM_NULL, MPI_Comm_dup(WORLD, &made), MPI_Comm_free(&made));
    HANDLES(bad_type, MPI_Datatype, MPI_DATATYPE_NULL, MPI_Type_dup(MPI_INT, &made), MPI_Type_free(&made));
    HANDLES(bad_op, MPI_Op, MPI_OP_NULL, MPI_Op_create(keep, 1, &made), MPI_Op_free(&made));
    HANDLES(bad_group, MPI_Group, MPI_GROUP_NULL, single(&made), MPI_Group_free(&made));
    HANDLES(bad_request, MPI_Request, MPI_REQUEST_NULL, MPI_Recv_init(data, 1, MPI_INT, 0, 0, WORLD, &made),
            MPI_Request_free(&made));
    HANDLES(bad_message, MPI_Message, MPI_MESSAGE_NULL, claim(&made), MPI_Mrecv(data, 1, MPI_INT, &made, NO_STATUS));
    HANDLES(bad_info, MPI_Info, MPI_INFO_NULL, MPI_Info_create(&made), MPI_Info_free(&made));
    HANDLES(bad_handler, MPI_Errhandler, MPI_ERRHANDLER_NULL, MPI_Comm_create_errhandler(ignore, &made),
            MPI_Errhandler_free(&made));

    /* None of that has put the ranks out of step. */
    OK(MPI_Allreduce(&rank, &number, 1, MPI_INT, MPI_SUM, WORLD));
    CHECK(number == 1);
    OK(MPI_Finalize());
    return failures > 0;
}
