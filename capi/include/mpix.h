/* Dunlin's own calls, for programs that start their own ranks or have their own event loop.
 * No other MPI has them. The MPIX_Init_ calls return their errors, which MPI_Error_string explains, and may be
 * tried again. The others raise theirs like any call that has no communicator.
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#ifndef DUNLIN_MPIX_H
#define DUNLIN_MPIX_H

#include <mpi.h>

#ifdef __cplusplus
extern "C" {
#endif

/* In place of MPI_Init_thread: forks this process into a job of `ranks` ranks, and returns in each of them.
 * It needs no launcher and no file. Call it before starting any thread.
 *
 * The calling process stays as the ranks' parent. It passes on SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1 and
 * SIGUSR2, and exits with status 0 when all ranks have. If one fails or aborts, it ends the others and exits
 * with that rank's status, or 128 plus its signal. If it is killed, so are the ranks. */
int MPIX_Init_forked(int ranks, int required, int *provided);

/* The most bytes in a value of an MPIX_Rendezvous, with its terminator. A key has at most 65. */
#define MPIX_MAX_RENDEZVOUS_VALUE 1024

/* A rank's place in its job, and a store of keys to which only the ranks of this job can write. Keys and
 * values are printable ASCII without spaces or slashes, and none is a secret. The callbacks return 0, or an
 * errno value, which also ends a wait for a rank that never comes. They are called one at a time, from any
 * thread that is in MPI, until MPI_Finalize returns, and must not call MPI. */
typedef struct MPIX_Rendezvous {
    int rank;
    int size;
    void *context;
    /* Publishes a value, so that all ranks can get it once this returns. */
    int (*put)(void *context, const char *key, const char *value);
    /* Copies what any rank has put under the key to `value`, which starts as the empty string and stays so
     * if none has yet. It must not wait for one to. */
    int (*get)(void *context, const char *key, char *value);
} MPIX_Rendezvous;

/* In place of MPI_Init_thread: joins a job that the caller has started. The structure is copied. */
int MPIX_Init_through(const MPIX_Rendezvous *rendezvous, int required, int *provided);

/* Gives a descriptor that is readable when MPI has work, for poll, select or epoll, by level or by edge. It
 * is always the same, and MPI_Finalize closes it. Never read, write or close it. With nothing to do it is
 * readable about once a second, to ask whether the awaited peers are alive. */
int MPIX_Event_fd(int *fd);

/* Call this whenever the descriptor is readable. It does a bounded amount of work, and prepares the next
 * sleep. Afterwards the descriptor is readable if work is left, and becomes so when a request that was
 * pending at the return may have ended, or a message may have come, whichever thread's call finds it.
 * So test requests after this call, and new ones before sleeping. */
int MPIX_Event_progress(void);

/* Loans: messages that are written and read in place, in shared memory. A loan matches as an ordinary message does,
 * so either side may use an ordinary call. Sizes are in bytes. Each `baseptr` is the address of a pointer, as in
 * MPI_Alloc_mem, and what it gets is aligned to 128 bytes and valid until MPI_Finalize at the latest. */

/* Gives room for a message, which holds whatever was there before. It never blocks: if the loans that are out leave
 * no room, it fails with MPI_ERR_NO_MEM. */
int MPIX_Loan_alloc(MPI_Aint size, void *baseptr);

/* Sends the first `size` bytes of that room. On success it is the caller's no more: do not touch or free it. It
 * never blocks: what cannot leave at once does during later calls, as with MPI_Bsend. */
int MPIX_Loan_send(void *base, MPI_Aint size, int dest, int tag, MPI_Comm comm);

/* Block for a message of any length, as MPI_Recv and MPI_Mrecv do, and give its address. Do not write there.
 * MPI_Get_count tells the length. A message that is no loan from a rank of this host is copied first. */
int MPIX_Loan_recv(void *baseptr, int source, int tag, MPI_Comm comm, MPI_Status *status);
int MPIX_Loan_mrecv(void *baseptr, MPI_Message *message, MPI_Status *status);

/* Gives back a message that was received in place, or room that was not sent. It ignores NULL. */
int MPIX_Loan_free(void *base);

int PMPIX_Loan_alloc(MPI_Aint size, void *baseptr);
int PMPIX_Loan_send(void *base, MPI_Aint size, int dest, int tag, MPI_Comm comm);
int PMPIX_Loan_recv(void *baseptr, int source, int tag, MPI_Comm comm, MPI_Status *status);
int PMPIX_Loan_mrecv(void *baseptr, MPI_Message *message, MPI_Status *status);
int PMPIX_Loan_free(void *base);
int PMPIX_Init_forked(int ranks, int required, int *provided);
int PMPIX_Init_through(const MPIX_Rendezvous *rendezvous, int required, int *provided);
int PMPIX_Event_fd(int *fd);
int PMPIX_Event_progress(void);

#ifdef __cplusplus
}
#endif

#endif
