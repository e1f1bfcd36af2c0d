/* Dunlin's core for C: MPI's messages and collectives in memory that you lend, over a transport that you supply.
 * It needs no operating system, allocator or C library, and has no global state. Link libdunlin.a with
 * --gc-sections, which leaves out what you do not call. docs/firmware-in-c.md is the guide.
 *
 * Rules for all calls:
 * - A call that returns int gives DUNLIN_OK or an error code. dunlin_error_text explains the error.
 * - An instance serves one call at a time. Guard it with your own lock if several threads use it, and keep it out of
 *   interrupt handlers. Its callbacks may call other instances, but not their own.
 * - An operation whose last argument is `request` blocks if that is NULL. Otherwise it returns at once with a
 *   request, and its buffers belong to the instance until dunlin_wait, dunlin_wait_any or dunlin_test ends that.
 * - `status` may always be NULL, and so may a buffer of no bytes.
 * - Messages are bytes, and are not converted, so all ranks must have the same byte order.
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#ifndef DUNLIN_H
#define DUNLIN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* One rank of a job. A program may have any number of them. */
typedef struct dunlin dunlin;

/* Handles. Each has a meaning only in the instance that gave it. */
typedef uint32_t dunlin_comm;
typedef uint32_t dunlin_request;
#define DUNLIN_COMM_NULL 0u
#define DUNLIN_COMM_WORLD 0x10800000u
#define DUNLIN_COMM_SELF 0x10800001u
#define DUNLIN_REQUEST_NULL 0u

enum { DUNLIN_ANY_SOURCE = -1, DUNLIN_ANY_TAG = -2, DUNLIN_PROC_NULL = -3, DUNLIN_UNDEFINED = -32766 };

/* ---- Errors ---- */

enum {
    DUNLIN_OK = 0,
    DUNLIN_ERR_ARGUMENT = 1,   /* An argument is wrong. The call has had no effect. */
    DUNLIN_ERR_TRUNCATED = 2,  /* The message was longer than the buffer, which holds its beginning. */
    DUNLIN_ERR_FULL = 3,       /* The lent memory is too small, or a pool is full, here or at the receiver. */
    DUNLIN_ERR_PEER_LOST = 4,  /* A rank that the call needs has left, has died or cannot be reached. */
    DUNLIN_ERR_COLLECTIVE = 5, /* The ranks gave sizes that disagree, or the collective failed on another rank. */
    DUNLIN_ERR_TRANSPORT = 6,  /* The transport broke its contract. The instance has stopped for good. */
    DUNLIN_ERR_STATE = 7,      /* The instance is inside another call, never started, or is leaving or has left. */
    DUNLIN_ERR_OTHER = 8
};

/* Writes one line about the instance's latest error. Like snprintf, it writes at most `bytes` with the terminator,
 * and returns the length of the whole line. `mpi` may be NULL, as dunlin_new can leave it. */
size_t dunlin_error_text(const dunlin *mpi, char *text, size_t bytes);

/* You define this, and it must not return. It is called only if Dunlin finds a bug in itself or its memory
 * overwritten. Reset the board there, or call abort. */
void dunlin_panic(void);

/* ---- Transports ---- */

/* A frame that waits to be written, and the receiver of what a poll finds. Each is valid only during the callback
 * that it is given to. */
typedef struct dunlin_frame dunlin_frame;
typedef struct dunlin_sink dunlin_sink;

enum { DUNLIN_MIN_FRAME_LIMIT = 96 };

/* What `send` has done with a frame. */
enum {
    DUNLIN_SENT_GONE = 0,   /* Taken. It will arrive even if the transport is never called again. */
    DUNLIN_SENT_QUEUED = 1, /* Taken, but it needs more polls to leave. dunlin_sink_drained must follow. */
    DUNLIN_SENT_FULL = 2    /* Neither taken nor written. It will be offered again. */
};

/* Why a peer is gone. */
enum { DUNLIN_LOSS_LEFT = 0, DUNLIN_LOSS_DIED = 1, DUNLIN_LOSS_UNREACHABLE = 2, DUNLIN_LOSS_GARBLED = 3 };

/* Carries frames, which are short runs of bytes, to each other rank: whole, unchanged, once and in order. A peer is
 * named by its rank in the world. Only `idle` may block. */
typedef struct dunlin_transport {
    void *context;
    /* The longest frame that it carries: at least DUNLIN_MIN_FRAME_LIMIT. */
    size_t frame_limit;
    /* If there is room for a frame of `bytes`, it calls dunlin_frame_write once. Returns a DUNLIN_SENT_ value. */
    int (*send)(void *context, int peer, size_t bytes, dunlin_frame *frame);
    /* Does a bounded amount of work, and tells the sink what it finds. Returns whether there was any work. */
    bool (*poll)(void *context, dunlin_sink *sink);
    /* Optional. Says goodbye to all peers. It is called between polls until it returns true, which it does once all
     * that was sent is sure to arrive. */
    bool (*leave)(void *context);
    /* Optional. A blocked call runs it when a poll has found nothing. It may sleep until an interrupt, or yield. */
    void (*idle)(void *context);
} dunlin_transport;

/* Writes the frame's bytes to `space`, which needs no alignment. */
void dunlin_frame_write(dunlin_frame *frame, void *space);
/* Hands over the next frame from a peer. Its bytes are free again when this returns. */
void dunlin_sink_frame(dunlin_sink *sink, int peer, const void *frame, size_t bytes);
/* Says that every frame that was queued for the peer has left. */
void dunlin_sink_drained(dunlin_sink *sink, int peer);
/* Says that the peer is gone, after its last frame has been handed over. `loss` is a DUNLIN_LOSS_ value. */
void dunlin_sink_lost(dunlin_sink *sink, int peer, int loss);

/* In place of a transport: a reliable stream of bytes to each other rank, such as a serial port. Dunlin adds the
 * framing and the goodbye. The far end is another such instance, or Rust's StreamTransport<_, 256>. */
typedef struct dunlin_streams {
    void *context;
    /* Each moves at most `bytes` without blocking, and returns how many it moved, or -1 if the stream has ended. */
    ptrdiff_t (*read)(void *context, int peer, void *space, size_t bytes);
    ptrdiff_t (*write)(void *context, int peer, const void *data, size_t bytes);
    /* Optional, and as in dunlin_transport. */
    void (*idle)(void *context);
} dunlin_streams;

/* ---- Instances ---- */

/* The sizes of an instance's pools. docs/pools.md says how to choose them. */
typedef struct dunlin_limits {
    size_t requests;      /* Operations under way. A collective takes at least three. */
    size_t envelopes;     /* Messages that came before their receive, and whose data waits at the sender. */
    size_t budget;        /* Bytes for messages that came before their receive, with their data. */
    size_t communicators; /* The world and the self communicator count too. */
    size_t heap;          /* Bytes for running collectives and lists of members. */
} dunlin_limits;

/* A start for a job of up to four ranks. */
#define DUNLIN_LIMITS_SMALL {8, 8, 2048, 3, 3072}

/* An instance's place in its job. All but `rank` must be the same on every rank. */
typedef struct dunlin_job {
    int rank;
    int size;
    /* Bytes of each rank's budget that each other rank may use without asking. With 0 it follows from the budget,
     * which must then be the same on all ranks. */
    size_t first_credit;
    /* Bytes that a collective moves at a time. It needs up to three times as much heap. 0 stands for 256. */
    size_t segment;
} dunlin_job;

/* How much memory dunlin_new needs, at any alignment, or 0 if an argument is wrong. dunlin_new_on_streams needs
 * DUNLIN_STREAM_BYTES more for each rank of the job. */
size_t dunlin_bytes(const dunlin_limits *limits, const dunlin_job *job);
enum { DUNLIN_STREAM_BYTES = 640 };

/* Starts an instance in `memory`, which must stay in place. It sends nothing, and copies the three structures.
 * After an error, *mpi serves only for dunlin_error_text.
 *
 * An instance holds nothing but that memory, so there is no call that frees one. */
int dunlin_new(void *memory, size_t bytes, const dunlin_limits *limits, const dunlin_job *job,
               const dunlin_transport *transport, dunlin **mpi);
int dunlin_new_on_streams(void *memory, size_t bytes, const dunlin_limits *limits, const dunlin_job *job,
                          const dunlin_streams *streams, dunlin **mpi);

/* Advances all operations by a bounded amount of work. Returns whether there was any, and false after an error. */
bool dunlin_poll(dunlin *mpi);

/* How much of each pool is in use now. */
int dunlin_usage(dunlin *mpi, dunlin_limits *usage);

/* Finishes pending sends and collectives, and says goodbye. If `is_done` is NULL it blocks. Otherwise it polls once:
 * call it again until it sets *is_done. After that the memory is yours again. */
int dunlin_leave(dunlin *mpi, bool *is_done);

/* ---- Messages ---- */

typedef struct dunlin_status {
    int source;
    int tag;
    size_t bytes; /* How many were received. For a probe, how many the message has. */
    bool is_cancelled;
} dunlin_status;

int dunlin_send(dunlin *mpi, dunlin_comm comm, const void *data, size_t bytes, int dest, int tag,
                dunlin_request *request);
/* A send that ends only once its receive has begun. */
int dunlin_ssend(dunlin *mpi, dunlin_comm comm, const void *data, size_t bytes, int dest, int tag,
                 dunlin_request *request);
/* With a request, these two leave `status` alone: it comes from the call that ends the request. */
int dunlin_recv(dunlin *mpi, dunlin_comm comm, void *into, size_t bytes, int source, int tag, dunlin_status *status,
                dunlin_request *request);
int dunlin_sendrecv(dunlin *mpi, dunlin_comm comm, const void *data, size_t data_bytes, int dest, int send_tag,
                    void *into, size_t into_bytes, int source, int recv_tag, dunlin_status *status,
                    dunlin_request *request);
/* Describes the message that a receive would match. If `is_found` is NULL it blocks until there is one. Otherwise it
 * polls once. */
int dunlin_probe(dunlin *mpi, dunlin_comm comm, int source, int tag, dunlin_status *status, bool *is_found);

/* ---- Requests ---- */

/* Each of these three sets a request that has ended to DUNLIN_REQUEST_NULL, and returns its error. */
int dunlin_wait(dunlin *mpi, dunlin_request *request, dunlin_status *status);
/* Sets *index to the request that has ended, or to DUNLIN_UNDEFINED if all are null. */
int dunlin_wait_any(dunlin *mpi, int count, dunlin_request requests[], int *index, dunlin_status *status);
/* Polls once. A null request counts as done. */
int dunlin_test(dunlin *mpi, dunlin_request *request, bool *is_done, dunlin_status *status);
/* Asks for a send or a receive to be taken back. The request must still be ended, and its status says whether it was. */
int dunlin_cancel(dunlin *mpi, dunlin_request request);

/* ---- Collectives ---- */

/* All ranks of a communicator start its collectives in the same order. `bytes` is the size of one rank's block, and
 * a buffer named `all` has a block for each rank. To work in place, let `mine` point to this rank's block of `all`,
 * or give the same buffer as `data` and `into`. No other overlap is allowed. */
int dunlin_barrier(dunlin *mpi, dunlin_comm comm, dunlin_request *request);
int dunlin_bcast(dunlin *mpi, dunlin_comm comm, void *data, size_t bytes, int root, dunlin_request *request);
/* In these two, only the root needs `all`. */
int dunlin_gather(dunlin *mpi, dunlin_comm comm, const void *mine, void *all, size_t bytes, int root,
                  dunlin_request *request);
int dunlin_scatter(dunlin *mpi, dunlin_comm comm, const void *all, void *mine, size_t bytes, int root,
                   dunlin_request *request);
int dunlin_allgather(dunlin *mpi, dunlin_comm comm, const void *mine, void *all, size_t bytes,
                     dunlin_request *request);
/* Both buffers have a block for each rank. */
int dunlin_alltoall(dunlin *mpi, dunlin_comm comm, const void *data, void *into, size_t bytes,
                    dunlin_request *request);

/* ---- Reductions ---- */

/* An operation on one type of element. */
typedef struct dunlin_op {
    uint64_t opaque[24];
} dunlin_op;

/* The predefined ones are named like dunlin_sum_i32 and dunlin_max_f64. Integers wrap. */
#define DUNLIN_OPS_(t) dunlin_sum_##t, dunlin_prod_##t, dunlin_min_##t, dunlin_max_##t
#define DUNLIN_INTEGER_OPS_(t) DUNLIN_OPS_(t), dunlin_band_##t, dunlin_bor_##t, dunlin_bxor_##t
extern const dunlin_op DUNLIN_INTEGER_OPS_(i8), DUNLIN_INTEGER_OPS_(i16), DUNLIN_INTEGER_OPS_(i32),
    DUNLIN_INTEGER_OPS_(i64), DUNLIN_INTEGER_OPS_(u8), DUNLIN_INTEGER_OPS_(u16), DUNLIN_INTEGER_OPS_(u32),
    DUNLIN_INTEGER_OPS_(u64), DUNLIN_OPS_(f32), DUNLIN_OPS_(f64);
#undef DUNLIN_INTEGER_OPS_
#undef DUNLIN_OPS_

/* Sets each right[i] to left[i] combined with right[i], where `left` comes from the lower ranks. It must be
 * associative, but need not commute. Elements may need an alignment of up to 16. */
typedef void dunlin_combine(void *context, const void *left, void *right, size_t count);

/* Fills in an operation of your own, which any instance can use. It must stay in place while a reduction uses it. */
int dunlin_op_init(dunlin *mpi, dunlin_op *op, size_t element_bytes, dunlin_combine *combine, void *context);

/* `count` is in elements. In dunlin_reduce, only the root needs `into`. A scan includes this rank's own data. */
int dunlin_reduce(dunlin *mpi, dunlin_comm comm, const void *data, void *into, size_t count, const dunlin_op *op,
                  int root, dunlin_request *request);
int dunlin_allreduce(dunlin *mpi, dunlin_comm comm, const void *data, void *into, size_t count, const dunlin_op *op,
                     dunlin_request *request);
int dunlin_scan(dunlin *mpi, dunlin_comm comm, const void *data, void *into, size_t count, const dunlin_op *op,
                dunlin_request *request);

/* ---- Communicators ---- */

int dunlin_comm_rank(dunlin *mpi, dunlin_comm comm, int *rank);
int dunlin_comm_size(dunlin *mpi, dunlin_comm comm, int *size);
/* With a request, these two set *made at once. It can be used when the request has ended, and must be freed even if
 * that fails. A rank whose color is DUNLIN_UNDEFINED gets DUNLIN_COMM_NULL. */
int dunlin_comm_dup(dunlin *mpi, dunlin_comm comm, dunlin_comm *made, dunlin_request *request);
int dunlin_comm_split(dunlin *mpi, dunlin_comm comm, int color, int key, dunlin_comm *made, dunlin_request *request);
/* Sets *comm to DUNLIN_COMM_NULL. Its pending operations go on. */
int dunlin_comm_free(dunlin *mpi, dunlin_comm *comm);

#ifdef __cplusplus
}
#endif

#endif
