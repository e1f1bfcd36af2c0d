/* Uses mpi.h as programs do, in the common subset of C89 and C++. */
#include <mpi.h>
#include <mpi.h>

#if MPI_VERSION != 5 || MPI_SUBVERSION != 0 || MPI_ABI_VERSION != 1 || !defined(DUNLIN_VERSION)
#error "build systems read these macros"
#endif

#include <mpix.h>

static MPI_Datatype types[] = {MPI_INT, MPI_DOUBLE};
char name[MPI_MAX_PROCESSOR_NAME];

int use(int rank, int *keyval) {
    MPI_Fint comm = MPI_Comm_c2f(MPI_COMM_WORLD);
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, keyval, MPI_BOTTOM);
    return MPI_Recv(name, 1, types[rank], rank ? rank : MPI_PROC_NULL, 0 - MPI_ANY_TAG, MPI_Comm_f2c(comm),
                    MPI_STATUS_IGNORE);
}
