/* A firmware that only sends and receives, to see what is linked. It is never run. */
#include <dunlin.h>

#include "board.h"

static unsigned char memory[10 << 10];
dunlin_transport transport;

void dunlin_panic(void) { board_stop(false); }

int main(void) {
    dunlin *mpi;
    int word = 0;
    return dunlin_new(memory, sizeof memory, &(dunlin_limits)DUNLIN_LIMITS_SMALL, &(dunlin_job){.size = 2}, &transport,
                      &mpi) ||
           dunlin_send(mpi, DUNLIN_COMM_WORLD, &word, sizeof word, 1, 0, NULL) ||
           dunlin_recv(mpi, DUNLIN_COMM_WORLD, &word, sizeof word, 1, 0, NULL, NULL);
}
