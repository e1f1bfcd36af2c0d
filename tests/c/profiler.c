/* Replaces three calls and counts them. The library's own work must not go through the replacements. */
#include "test.h"

static int inits, sets, last_level;

int MPI_Init(int *argc, char ***argv) {
    inits++;
    return PMPI_Init(argc, argv);
}

int MPI_Info_set(MPI_Info info, const char *key, const char *value) {
    sets++;
    return PMPI_Info_set(info, key, value);
}

int MPI_Pcontrol(const int level, ...) {
    last_level = level;
    return PMPI_Pcontrol(level);
}

int main(void) {
    MPI_Info info;
    OK(MPI_Init(NULL, NULL));
    OK(MPI_Info_create(&info));
    OK(MPI_Info_set(info, "a", "1"));
    OK(MPI_Info_set(info, "b", "2"));
    OK(PMPI_Info_set(info, "c", "3"));
    SAME(info_value(info, "b"), "2");
    OK(MPI_Pcontrol(7, "phase"));
    printf("MPI_Init %d, MPI_Info_set %d, MPI_Pcontrol %d\n", inits, sets, last_level);
    return MPI_Finalize();
}
