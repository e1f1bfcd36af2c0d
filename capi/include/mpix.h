/* Dunlin's own calls, for loans and deadlines, and for programs that start their own ranks, have their own
 * event loop or serve other jobs.
 * No other MPI has them. The MPIX_Init_ calls return their errors, which MPI_Error_string explains, and may be
 * tried again. The others raise theirs like any call.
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

/* Sends a message unless its receiver is behind, and sets `flag` to whether it did. It never blocks, the buffer
 * is free when it returns, and a message that it refuses is not queued.
 *
 * The receiver is behind if this message cannot leave at once, and an earlier one to it is still waiting on this
 * rank. If there is no such, the message is accepted whatever its length, and if need be it waits as a copy,
 * which moves on during this rank's later MPI calls. Errors go to the communicator's handler. */
int MPIX_Try_send(const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm, int *flag);

/* Waits that end at a deadline, which is a time of MPI_Wtime's, such as MPI_Wtime() + 0.05. Each sleeps until it
 * can succeed or the deadline passes. Its results and errors are then those of the call that does not wait:
 * MPIX_Try_send, MPI_Test, MPI_Testall, MPI_Testany, MPI_Testsome, MPI_Iprobe or MPI_Improbe. So a deadline that
 * passes is no error: `flag` or `outcount` is 0, and the requests stay as they were. But as in MPI_Wait, a
 * receive fails if its sender has finalized. */
int MPIX_Send_until(const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm,
                    double deadline, int *flag);
int MPIX_Wait_until(MPI_Request *request, double deadline, int *flag, MPI_Status *status);
int MPIX_Waitall_until(int count, MPI_Request array_of_requests[], double deadline, int *flag,
                       MPI_Status *array_of_statuses);
int MPIX_Waitany_until(int count, MPI_Request array_of_requests[], double deadline, int *indx, int *flag,
                       MPI_Status *status);
int MPIX_Waitsome_until(int incount, MPI_Request array_of_requests[], double deadline, int *outcount,
                        int array_of_indices[], MPI_Status *array_of_statuses);
int MPIX_Probe_until(int source, int tag, MPI_Comm comm, double deadline, int *flag, MPI_Status *status);
int MPIX_Mprobe_until(int source, int tag, MPI_Comm comm, double deadline, int *flag, MPI_Message *message,
                      MPI_Status *status);

int PMPIX_Try_send(const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm, int *flag);
int PMPIX_Send_until(const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm,
                     double deadline, int *flag);
int PMPIX_Wait_until(MPI_Request *request, double deadline, int *flag, MPI_Status *status);
int PMPIX_Waitall_until(int count, MPI_Request array_of_requests[], double deadline, int *flag,
                        MPI_Status *array_of_statuses);
int PMPIX_Waitany_until(int count, MPI_Request array_of_requests[], double deadline, int *indx, int *flag,
                        MPI_Status *status);
int PMPIX_Waitsome_until(int incount, MPI_Request array_of_requests[], double deadline, int *outcount,
                         int array_of_indices[], MPI_Status *array_of_statuses);
int PMPIX_Probe_until(int source, int tag, MPI_Comm comm, double deadline, int *flag, MPI_Status *status);
int PMPIX_Mprobe_until(int source, int tag, MPI_Comm comm, double deadline, int *flag, MPI_Message *message,
                       MPI_Status *status);

/* Gives a descriptor that is readable when MPI has work, for poll, select or epoll, by level or by edge. It
 * is always the same, and MPI_Finalize closes it. Never read, write or close it. With nothing to do it is
 * readable about once a second, to ask whether the awaited peers are alive. */
int MPIX_Event_fd(int *fd);

/* Call this whenever the descriptor is readable. It does a bounded amount of work, and prepares the next
 * sleep. Afterwards the descriptor is readable if work is left, and becomes so when a request that was
 * pending at the return may have ended, or a message may have come, whichever thread's call finds it.
 * So test requests after this call, and new ones before sleeping. */
int MPIX_Event_progress(void);

/* MPI_Comm_accept and MPI_Comm_connect as requests. `newcomm` is written when the request completes, so the
 * variable must last until then. They cannot be cancelled, but closing the port makes an accept fail. */
int MPIX_Comm_iaccept(const char *port_name, MPI_Info info, int root, MPI_Comm comm, MPI_Comm *newcomm,
                      MPI_Request *request);
int MPIX_Comm_iconnect(const char *port_name, MPI_Info info, int root, MPI_Comm comm, MPI_Comm *newcomm,
                       MPI_Request *request);

/* Treats a rank that has stalled as failed, for good and in all communicators, without waiting for it. In an
 * intercommunicator it is one of the remote group. The other ranks are told, and mpirun kills a rank that it
 * has started, spawned or not. */
int MPIX_Comm_evict(MPI_Comm comm, int rank);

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
int PMPIX_Comm_iaccept(const char *, MPI_Info, int, MPI_Comm, MPI_Comm *, MPI_Request *);
int PMPIX_Comm_iconnect(const char *, MPI_Info, int, MPI_Comm, MPI_Comm *, MPI_Request *);
int PMPIX_Comm_evict(MPI_Comm comm, int rank);

#ifdef __cplusplus
}
#endif

#endif
