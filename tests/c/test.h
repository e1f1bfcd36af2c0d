/* Checks for the test programs. They work before MPI_Init and after MPI_Finalize. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                            \
    do {                                                                            \
        if (!(condition)) {                                                         \
            fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition); \
            exit(1);                                                                \
        }                                                                           \
    } while (0)

#define OK(call) CHECK((call) == MPI_SUCCESS)
#define SAME(a, b) CHECK(strcmp(a, b) == 0)

static inline void init_with_errors_returned(void) {
    OK(MPI_Init(NULL, NULL));
    OK(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN));
    OK(MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN));
}

/* The value of a key, or "(unset)". It lasts until the next call. */
static inline const char *info_value(MPI_Info info, const char *key) {
    static char value[MPI_MAX_INFO_VAL + 1];
    int size = sizeof value, found;
    OK(MPI_Info_get_string(info, key, &size, value, &found));
    return found ? value : "(unset)";
}
