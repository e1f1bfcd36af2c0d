/* MPI in an epoll loop, beside other descriptors. Each rank sends rank 0 a reading whenever its own timer
 * fires, and all of them sleep in between: mpirun -n 4 epoll [MILLISECONDS]
 */
#include <errno.h>
#include <mpix.h>
#include <stdint.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "check.h"

enum { READINGS = 5, RECEIVING = READINGS, REQUESTS };

static void watch(int loop, int fd) {
    struct epoll_event event = {.events = EPOLLIN, .data.fd = fd};
    CHECK(epoll_ctl(loop, EPOLL_CTL_ADD, fd, &event) == 0);
}

static int start_timer(int milliseconds) {
    struct timespec period = {milliseconds / 1000, milliseconds % 1000 * 1000000L};
    int timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
    CHECK(timerfd_settime(timer, 0, &(struct itimerspec){period, period}, NULL) == 0);
    return timer;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD), expected = rank == 0 ? READINGS * size_of(MPI_COMM_WORLD) : 0;

    int loop = epoll_create1(EPOLL_CLOEXEC), timer = start_timer(argc > 1 ? atoi(argv[1]) : 20), mpi;
    MPIX_Event_fd(&mpi);
    watch(loop, mpi);
    watch(loop, timer);

    int readings[READINGS], incoming, taken = 0, sent = 0, received = 0, sum = 0;
    MPI_Request requests[REQUESTS];
    for (int i = 0; i < REQUESTS; i++) requests[i] = MPI_REQUEST_NULL;

    for (;;) {
        /* Before each sleep, deal with every request that has ended. A new one may end at once. */
        for (;;) {
            if (received < expected && requests[RECEIVING] == MPI_REQUEST_NULL)
                MPI_Irecv(&incoming, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &requests[RECEIVING]);
            int index, has_ended;
            MPI_Testany(REQUESTS, requests, &index, &has_ended, MPI_STATUS_IGNORE);
            if (!has_ended || index == MPI_UNDEFINED) break;
            if (index == RECEIVING) {
                received++;
                sum += incoming;
            } else {
                sent++;
            }
        }
        if (sent == READINGS && received == expected) break;

        struct epoll_event event;
        if (epoll_wait(loop, &event, 1, -1) < 0) {
            CHECK(errno == EINTR);
        } else if (event.data.fd == mpi) {
            MPIX_Event_progress();
        } else {
            uint64_t ticks;
            CHECK(read(timer, &ticks, sizeof ticks) > 0);
            readings[taken] = 100 * rank + taken;
            MPI_Isend(&readings[taken], 1, MPI_INT, 0, 0, MPI_COMM_WORLD, &requests[taken]);
            if (++taken == READINGS) close(timer);
        }
    }

    if (rank == 0) printf("%d readings add up to %d\n", received, sum);
    MPI_Finalize();
    return 0;
}
