/* What a rank has printed when its job fails. */
#include "job.h"

#include <signal.h>
#include <stdio_ext.h>

/* All print, and then rank 1 goes in the way that the option names, right after a line of its own. */
static void then_fails(void) {
    printf("line of rank %d\n", rank);
    MPI_Barrier(WORLD);
    if (rank != 1) pause();
    for (int i = 0; i < 1000; i++) printf("step %d\n", i);
    if (strcmp(option, "MPI_Abort") == 0) MPI_Abort(WORLD, 3);
    if (strcmp(option, "_exit") == 0) _exit(3);
    raise(SIGKILL);
}

static void shows_buffering(void) { puts(__flbf(stdout) ? "lines" : "blocks"); }

int main(int argc, char **argv) {
    const struct test_case cases[] = {CASE(then_fails), CASE(shows_buffering)};
    if (argc > 2 && strcmp(argv[2], "own") == 0) setvbuf(stdout, NULL, _IOFBF, 0);
    join(MPI_THREAD_SINGLE);
    run_case(argc, argv, cases, COUNT(cases));
    return MPI_Finalize();
}
