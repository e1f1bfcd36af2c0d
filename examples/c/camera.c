/* Frames that are never copied: `mpirun -n 2 ./camera`. Rank 0 writes each in shared memory, and rank 1 reads it there. */
#include <mpix.h>
#include <string.h>

#include "check.h"

enum { FRAMES = 100, PIXELS = 1920 * 1080, TAG = 0 };

static void capture(void) {
    for (int frame = 0; frame < FRAMES; frame++) {
        unsigned char *pixels;
        MPIX_Loan_alloc(PIXELS, &pixels);
        memset(pixels, frame, PIXELS);
        MPIX_Loan_send(pixels, PIXELS, 1, TAG, MPI_COMM_WORLD);
        /* A loan's send never waits, so this keeps the camera from running ahead and filling its arena. */
        if (frame % 4 == 3) MPI_Barrier(MPI_COMM_WORLD);
    }
}

static void analyse(void) {
    long sum = 0;
    for (int frame = 0; frame < FRAMES; frame++) {
        unsigned char *pixels;
        MPI_Status status;
        int count;
        MPIX_Loan_recv(&pixels, 0, TAG, MPI_COMM_WORLD, &status);
        MPI_Get_count(&status, MPI_BYTE, &count);
        for (int i = 0; i < count; i++) sum += pixels[i];
        MPIX_Loan_free(pixels);
        if (frame % 4 == 3) MPI_Barrier(MPI_COMM_WORLD);
    }
    printf("%d frames, of mean brightness %.1f\n", FRAMES, (double)sum / FRAMES / PIXELS);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    CHECK(size_of(MPI_COMM_WORLD) == 2);
    if (rank_in(MPI_COMM_WORLD) == 0) capture();
    else analyse();
    return MPI_Finalize();
}
