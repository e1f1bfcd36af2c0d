/* What host.rs and unshared.rs ask of a C library, which they load while they run. */
#include "../../examples/c/check.h"
#include <string.h>

static int deletions;

/* Like a solver's, it frees a duplicate and talks on the communicator that is going. */
static int on_delete(MPI_Comm comm, int key, void *duplicate, void *extra) {
    MPI_Comm own = duplicate;
    MPI_Barrier(comm);
    deletions++;
    return MPI_Comm_free(&own);
}

/* The way of a library that does not know whether its caller has started MPI. */
int world_size(MPI_Comm unused) {
    int is_initialized;
    MPI_Initialized(&is_initialized);
    if (!is_initialized) MPI_Init(NULL, NULL);
    return size_of(MPI_COMM_WORLD);
}

int attach(MPI_Comm comm) {
    int key;
    MPI_Comm own;
    MPI_Comm_dup(comm, &own);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &key, NULL);
    return MPI_Comm_set_attr(comm, key, own);
}

int count_deletions(MPI_Comm unused) { return deletions; }

/* Rank 0 is in Rust meanwhile. */
int answer_rust(MPI_Comm comm) {
    int value;
    MPI_Recv(&value, 1, MPI_INT, 0, 5, comm, MPI_STATUS_IGNORE);
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, comm);
    return value;
}

int swap_name_and_hints(MPI_Comm comm) {
    char text[MPI_MAX_OBJECT_NAME];
    int length, is_set;
    MPI_Info info;
    MPI_Comm_get_name(comm, text, &length);
    CHECK(strcmp(text, "from Rust") == 0);
    MPI_Comm_get_info(comm, &info);
    length = sizeof text;
    MPI_Info_get_string(info, "mpi_assert_no_any_tag", &length, text, &is_set);
    CHECK(is_set && strcmp(text, "true") == 0);
    MPI_Info_set(info, "mpi_assert_exact_length", "true");
    MPI_Comm_set_info(comm, info);
    MPI_Info_free(&info);
    return MPI_Comm_set_name(comm, "from C");
}

int duplicate_size(MPI_Comm comm) {
    MPI_Comm own;
    MPI_Comm_dup(comm, &own);
    int size = size_of(own);
    MPI_Comm_free(&own);
    return size;
}

int free_it(MPI_Comm comm) { return MPI_Comm_free(&comm); }

int receive_from_any(MPI_Comm comm) { return MPI_Recv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, 0, comm, MPI_STATUS_IGNORE); }

int finalize(MPI_Comm unused) { return MPI_Finalize(); }

int is_finalized(MPI_Comm unused) {
    int flag;
    MPI_Finalized(&flag);
    return flag;
}
