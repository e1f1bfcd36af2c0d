/* program MODE LIBRARY [OTHER]: loads builds of guest.rs as an interpreter would, and hands them communicators. */
#include "../../examples/c/check.h"
#include <dlfcn.h>
#include <string.h>

static void *load(const char *path) {
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    CHECK(library);
    return library;
}

static int attach(void *library, MPI_Comm comm) { return ((int (*)(MPI_Comm))dlsym(library, "guest_attach"))(comm); }

int main(int argc, char **argv) {
    void *guest = strcmp(argv[1], "late") == 0 ? NULL : load(argv[2]);
    void *second = strcmp(argv[1], "two") == 0 ? load(argv[3]) : NULL;
    MPI_Init(&argc, &argv);
    if (!guest) {
        CHECK(attach(load(argv[2]), MPI_COMM_WORLD) == 0);
    } else if (second) {
        CHECK(attach(guest, MPI_COMM_WORLD) == 2 && attach(second, MPI_COMM_WORLD) == 0);
    } else {
        int (*drops)(void) = (int (*)(void))dlsym(guest, "guest_drops");
        for (int round = 0; round < 40; round++) {
            MPI_Comm comm;
            MPI_Comm_dup(MPI_COMM_WORLD, &comm);
            CHECK(attach(guest, comm) == 2 && drops() == round);
            round % 2 ? MPI_Comm_free(&comm) : MPI_Comm_disconnect(&comm);
            CHECK(drops() == round + 1);
        }
        CHECK(attach(guest, MPI_COMM_NULL) == 0 && attach(guest, MPI_COMM_WORLD) == 2);
        /* It answers MPI's calls, so it must stay. */
        dlclose(guest);
        MPI_Finalize();
        printf("%d drops\n", drops());
        return 0;
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
