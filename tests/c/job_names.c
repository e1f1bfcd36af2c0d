/* Names that belong to a job. Two runs of it share a DUNLIN_NAMES_DIR and a working directory, and each gets its
 * own label and the other's as arguments. With one argument it is a run by itself. */
#include "job.h"

static void finds(const char *name, const char *port) {
    char found[MPI_MAX_PORT_NAME];
    OK(MPI_Lookup_name(name, MPI_INFO_NULL, found));
    CHECK(strcmp(found, port) == 0);
}

static void meet(const char *step, const char *mine, const char *theirs) {
    char path[64];
    snprintf(path, sizeof path, "%s.%s", step, mine);
    CHECK(!fclose(fopen(path, "w")));
    snprintf(path, sizeof path, "%s.%s", step, theirs);
    while (access(path, F_OK)) usleep(10000);
}

int main(int argc, char **argv) {
    const char *mine = argv[1], *theirs = argv[argc - 1];
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm family;
    MPI_Info global;
    join(MPI_THREAD_SINGLE);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Comm_get_parent(&family);
    if (family != MPI_COMM_NULL) {
        finds("ocean", mine);
        OK(MPI_Publish_name("child", MPI_INFO_NULL, mine));
        MPI_Barrier(family);
        MPI_Barrier(family);
        return MPI_Finalize();
    }
    if (rank == 0) OK(MPI_Publish_name("ocean", MPI_INFO_NULL, mine));
    if (rank == 0) meet("published", mine, theirs);
    MPI_Barrier(WORLD);
    finds("ocean", mine);
    CHECK(MPI_Publish_name("ocean", MPI_INFO_NULL, "another") == MPI_ERR_SERVICE);

    OK(MPI_Comm_spawn(argv[0], (char *[]){argv[1], NULL}, 1, MPI_INFO_NULL, 0, WORLD, &family, MPI_ERRCODES_IGNORE));
    MPI_Barrier(family);
    if (rank == 0) finds("child", mine);
    MPI_Barrier(family);

    if (rank == 0) {
        MPI_Info_create(&global);
        MPI_Info_set(global, "ompi_global_scope", "true");
        OK(MPI_Publish_name(mine, global, mine));
        meet("global", mine, theirs);
        finds(theirs, theirs);
        CHECK(MPI_Publish_name(theirs, global, "another") == MPI_ERR_SERVICE);
        finds(theirs, theirs);
        OK(MPI_Unpublish_name("ocean", MPI_INFO_NULL, mine));
        meet("withdrawn", mine, theirs);
    }
    MPI_Barrier(WORLD);
    CHECK(MPI_Lookup_name("ocean", MPI_INFO_NULL, port) == MPI_ERR_NAME);
    if (rank == 0) puts("ok");
    return MPI_Finalize();
}
