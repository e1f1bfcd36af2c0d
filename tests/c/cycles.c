/* Makes and frees each kind of object many times over. Memory must stay flat. */
#include "job.h"

static int in[8], out[8], keyval;

static void complete(MPI_Request *request) { MPI_Wait(request, NO_STATUS); }

/* Five requests, which each end in another way. */
static void requests(int tag) {
    MPI_Request receive, send;
    MPI_Irecv(in, 1, MPI_INT, rank, tag, WORLD, &receive);
    MPI_Isend(out, 1, MPI_INT, rank, tag, WORLD, &send);
    MPI_Request_free(&send);
    complete(&receive);
    MPI_Irecv(in, 1, MPI_INT, MPI_ANY_SOURCE, tag, WORLD, &receive);
    MPI_Cancel(&receive);
    complete(&receive);
    MPI_Send_init(out, 1, MPI_INT, rank, tag, WORLD, &send);
    MPI_Request_free(&send);
    MPI_Isend(out, 1, MPI_INT, MPI_PROC_NULL, tag, WORLD, &send);
    complete(&send);
}

static void messages(int tag) {
    MPI_Message message;
    MPI_Send(out, 8, MPI_INT, rank, tag, WORLD);
    MPI_Mprobe(rank, tag, WORLD, &message, NO_STATUS);
    MPI_Mrecv(in, 8, MPI_INT, &message, NO_STATUS);
}

static int query(void *state, MPI_Status *status) { return MPI_SUCCESS; }
static int release(void *state) { return MPI_SUCCESS; }
static int cancel(void *state, int is_complete) { return MPI_SUCCESS; }

static void generalized_requests(int i) {
    MPI_Request request;
    MPI_Grequest_start(query, release, cancel, NULL, &request);
    MPI_Grequest_complete(request);
    complete(&request);
}

/* Objects are freed while an operation still uses them, here and below. */
static void datatypes(int i) {
    MPI_Datatype inner, outer;
    MPI_Request request;
    MPI_Type_vector(2, 1, 2, MPI_INT, &inner);
    MPI_Type_indexed(2, (int[]){1, 1}, (int[]){1, 0}, inner, &outer);
    MPI_Type_free(&inner);
    MPI_Type_commit(&outer);
    MPI_Type_set_name(outer, "outer");
    MPI_Irecv(in, 1, outer, rank, 0, WORLD, &request);
    MPI_Type_free(&outer);
    MPI_Send(out, 4, MPI_INT, rank, 0, WORLD);
    complete(&request);
}

static void keep(void *from, void *into, int *count, MPI_Datatype *type) {}

static void operations(int i) {
    MPI_Op op;
    MPI_Request request;
    MPI_Op_create(keep, 0, &op);
    MPI_Allreduce_init(out, in, 8, MPI_INT, op, WORLD, MPI_INFO_NULL, &request);
    MPI_Op_free(&op);
    MPI_Start(&request);
    complete(&request);
    MPI_Request_free(&request);
}

static void communicators(int i) {
    MPI_Comm comm;
    MPI_Request request;
    if (i % 4 == 0) MPI_Comm_dup(WORLD, &comm);
    if (i % 4 == 1) MPI_Comm_split(WORLD, 0, -rank, &comm);
    if (i % 4 == 2) MPI_Cart_create(WORLD, 1, &size, (int[]){1}, 0, &comm);
    if (i % 4 == 3) MPI_Comm_idup(WORLD, &comm, &request), complete(&request);
    MPI_Comm_set_attr(comm, keyval, in);
    MPI_Comm_set_name(comm, "passing");
    MPI_Ibarrier(comm, &request);
    MPI_Comm_free(&comm);
    complete(&request);
}

static void groups(int i) {
    MPI_Group all, one, both;
    MPI_Comm_group(WORLD, &all);
    MPI_Group_incl(all, 1, (int[]){size - 1}, &one);
    MPI_Group_union(one, all, &both);
    MPI_Group_free(&all), MPI_Group_free(&one), MPI_Group_free(&both);
}

static void infos(int i) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "key", "value");
    MPI_Info_free(&info);
}

static void ignore(MPI_Comm *comm, int *code, ...) {}

static void error_handlers(int i) {
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(ignore, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, handler);
    MPI_Errhandler_free(&handler);
    CHECK(MPI_Send(out, 1, MPI_INT, 1 + i, 0, MPI_COMM_SELF));
}

static void keyvals(int i) {
    int key, copy;
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, &key, NULL);
    MPI_Comm_set_attr(WORLD, copy = key, in);
    MPI_Comm_free_keyval(&key);
    MPI_Comm_delete_attr(WORLD, copy);
}

static void stays_flat(const char *name, void (*cycle)(int), int times) {
    for (int i = 0; i < times / 10; i++) cycle(i);
    long before = resident();
    for (int i = 0; i < times; i++) cycle(i);
    long grown = resident() - before;
    if (rank == 0) printf("%s: %ld KiB more after %d cycles\n", name, grown / KIB, times);
    /* Leaking the least that can be allocated would take 800 KiB. */
    CHECK(grown < 512 * KIB);
}

#define FLAT(cycle, times) stays_flat(#cycle, cycle, times)

int main(void) {
    join(MPI_THREAD_SINGLE);
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, &keyval, NULL);
    FLAT(communicators, 100000), FLAT(operations, 100000);
    if (rank > 0) return MPI_Finalize();
    FLAT(requests, 2000000), FLAT(messages, 100000), FLAT(generalized_requests, 100000);
    FLAT(datatypes, 100000), FLAT(groups, 100000), FLAT(infos, 100000);
    FLAT(error_handlers, 100000), FLAT(keyvals, 100000);
    return MPI_Finalize();
}
