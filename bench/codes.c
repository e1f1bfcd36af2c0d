/* The communication of real codes, with little or none of their computing. SIZE is bytes per message. */
#include "harness.h"

enum { FACES = 6, TASKS_PER_WORKER = 16, WORK_TAG = 1, STOP_TAG = 2 };

static MPI_Comm grid;
static int neighbours[FACES];

static int next_rank(void) { return (rank + 1) % ranks; }
static int previous_rank(void) { return (rank + ranks - 1) % ranks; }
static void free_grid(void) { MPI_Comm_free(&grid); }

/* A periodic 3D grid, and buffers for all its faces. */
static void make_grid(int size) {
    int dimensions[3] = {0};
    MPI_Dims_create(ranks, 3, dimensions);
    MPI_Cart_create(WORLD, 3, dimensions, (int[]){1, 1, 1}, 0, &grid);
    for (int axis = 0; axis < 3; axis++) MPI_Cart_shift(grid, axis, 1, &neighbours[2 * axis], &neighbours[2 * axis + 1]);
    free(out), free(in);
    out = calloc(FACES, (size_t)size), in = calloc(FACES, (size_t)size);
}

/* The receives come first in `requests`. Each face is packed just before it is sent. */
static void start_faces(int size, long step) {
    int words = size / 8;
    for (int face = 0; face < FACES; face++)
        MPI_Irecv(in + face * words, words, MPI_INT64_T, neighbours[face], face ^ 1, grid, &requests[face]);
    for (int face = 0; face < FACES; face++) {
        for (int w = 0; w < words; w++) out[face * words + w] = step + rank;
        MPI_Isend(out + face * words, words, MPI_INT64_T, neighbours[face], face, grid, &requests[FACES + face]);
    }
}

static void check_face(int size, long step, int face) {
    int64_t *got = in + face * (size / 8);
    expect(got[0] == step + neighbours[face] && got[size / 8 - 1] == got[0], "a face");
}

/* A stencil code's ghost cells. */
static int halo3d(int size, long rounds) {
    for (long i = 0; i < rounds; i++) {
        start_faces(size, i);
        MPI_Waitall(2 * FACES, requests, MPI_STATUSES_IGNORE);
        for (int face = 0; face < FACES; face++) check_face(size, i, face);
    }
    return 1;
}

/* The same, with each face unpacked as it comes. */
static int waitany(int size, long rounds) {
    for (long i = 0; i < rounds; i++) {
        start_faces(size, i);
        for (int left = FACES, face; left > 0; left--) {
            MPI_Waitany(FACES, requests, &face, MPI_STATUS_IGNORE);
            check_face(size, i, face);
        }
        MPI_Waitall(FACES, requests + FACES, MPI_STATUSES_IGNORE);
    }
    return 1;
}

/* A step of conjugate gradients: the boundary of the matrix-vector product, then two dot products. */
static int cg(int size, long rounds) {
    int words = size / 8;
    for (long i = 0; i < rounds; i++) {
        for (int w = 0; w < words; w++) out[w] = i + rank;
        MPI_Irecv(in, words, MPI_INT64_T, previous_rank(), 0, WORLD, requests);
        MPI_Send(out, words, MPI_INT64_T, next_rank(), 0, WORLD);
        MPI_Wait(requests, MPI_STATUS_IGNORE);
        double mine = (double)in[words - 1], dot;
        MPI_Allreduce(&mine, &dot, 1, MPI_DOUBLE, MPI_SUM, WORLD);
        MPI_Allreduce(MPI_IN_PLACE, &dot, 1, MPI_DOUBLE, MPI_SUM, WORLD);
        expect(dot == ((double)i * ranks + ranks * (ranks - 1) / 2) * ranks, "cg");
    }
    return 1;
}

/* An FFT's transposes, there and back. Every word is rewritten in between. */
static int transpose(int size, long rounds) {
    int words = size / 8, all = words * ranks;
    for (long i = 0; i < rounds; i++) {
        for (int w = 0; w < all; w++) out[w] = i + w;
        MPI_Alltoall(out, words, MPI_INT64_T, in, words, MPI_INT64_T, WORLD);
        for (int w = 0; w < all; w++) in[w] += 1;
        MPI_Alltoall(in, words, MPI_INT64_T, out, words, MPI_INT64_T, WORLD);
        expect(out[0] == i + 1 && out[all - 1] == i + all, "transpose");
    }
    return 2;
}

/* Rank 0 polls for results, and answers each with another task. Time per task. */
static int workers(int size, long rounds) {
    int per_round = TASKS_PER_WORKER * (ranks - 1), last = size / 8 - 1;
    long tasks = rounds * per_round, given = 0, sum = 0;
    MPI_Status status;
    for (out[last] = 0; rank != 0; out[last] = 2 * in[0]) {
        MPI_Send(out, size, MPI_BYTE, 0, 0, WORLD);
        MPI_Recv(in, 1, MPI_INT64_T, 0, MPI_ANY_TAG, WORLD, &status);
        if (status.MPI_TAG == STOP_TAG) return per_round;
    }
    for (int working = ranks - 1; working > 0;) {
        for (int found = 0; !found;) MPI_Iprobe(MPI_ANY_SOURCE, 0, WORLD, &found, &status);
        MPI_Recv(in, size, MPI_BYTE, status.MPI_SOURCE, 0, WORLD, MPI_STATUS_IGNORE);
        sum += in[last];
        out[0] = ++given;
        MPI_Send(out, 1, MPI_INT64_T, status.MPI_SOURCE, given <= tasks ? WORK_TAG : STOP_TAG, WORLD);
        working -= given > tasks;
    }
    expect(sum == tasks * (tasks + 1), "workers");
    return per_round;
}

/* Cannon's matrix product: a block goes round the ring in place. */
static int cannon(int size, long rounds) {
    int last = size / 8 - 1;
    in[0] = in[last] = rank;
    for (long i = 1; i <= rounds; i++) {
        MPI_Sendrecv_replace(in, size, MPI_BYTE, next_rank(), 0, previous_rank(), 0, WORLD, MPI_STATUS_IGNORE);
        expect((in[0] + i) % ranks == rank && in[last] == in[0], "cannon");
    }
    return 1;
}

static int leaving(int words, long step, int from) { return 1 + (int)((unsigned long)(step + from) * 7919 % (unsigned)words); }

/* Particles cross to the next rank, which learns how many from the message. SIZE is the most that go. */
static int migrate(int size, long rounds) {
    for (long i = 0; i < rounds; i++) {
        int count = leaving(size / 8, i, rank);
        MPI_Status status;
        for (int w = 0; w < count; w++) out[w] = i + w;
        MPI_Isend(out, count, MPI_INT64_T, next_rank(), 0, WORLD, requests);
        MPI_Probe(previous_rank(), 0, WORLD, &status);
        MPI_Get_count(&status, MPI_INT64_T, &count);
        MPI_Recv(in, count, MPI_INT64_T, previous_rank(), 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Wait(requests, MPI_STATUS_IGNORE);
        expect(count == leaving(size / 8, i, previous_rank()) && in[count - 1] == i + count - 1, "migrate");
    }
    return 1;
}

/* A rank can be a whole ring ahead of the one that it sends to, and hears late of what has been received. */
static void attach_buffer(int size) {
    int bytes = 4 * ranks * (size + MPI_BSEND_OVERHEAD);
    MPI_Buffer_attach(malloc((size_t)bytes), bytes);
}

static void detach_buffer(void) {
    void *buffer;
    int bytes;
    MPI_Buffer_detach(&buffer, &bytes);
    free(buffer);
}

/* An older code's shift: everyone sends and then receives, which the buffer makes safe. */
static int bsend(int size, long rounds) {
    int last = size / 8 - 1;
    for (long i = 0; i < rounds; i++) {
        out[0] = out[last] = i + rank;
        MPI_Bsend(out, size, MPI_BYTE, next_rank(), 0, WORLD);
        MPI_Recv(in, size, MPI_BYTE, previous_rank(), 0, WORLD, MPI_STATUS_IGNORE);
        expect(in[0] == i + previous_rank() && in[last] == in[0], "bsend");
    }
    return 1;
}

/* Global numbering: a scan gives each rank its offsets, and the last rank tells all the total. */
static int scan(int size, long rounds) {
    int words = size / 8;
    for (long i = 0; i < rounds; i++) {
        out[words - 1] = i;
        MPI_Scan(out, in, words, MPI_INT64_T, MPI_SUM, WORLD);
        expect(in[words - 1] == i * (rank + 1), "scan");
        MPI_Bcast(&in[words - 1], 1, MPI_INT64_T, ranks - 1, WORLD);
        expect(in[words - 1] == i * ranks, "a scan's total");
    }
    return 1;
}

static void make_rows(int size) {
    int dimensions[2] = {0};
    MPI_Dims_create(ranks, 2, dimensions);
    (void)size, MPI_Comm_split(WORLD, rank / dimensions[0], rank, &grid);
}

/* An LU factorization: the owner of each panel computes it and broadcasts it along its row of the grid. */
static int panels(int size, long rounds) {
    int words = size / 8, column, columns;
    MPI_Comm_rank(grid, &column);
    MPI_Comm_size(grid, &columns);
    for (long i = 0; i < rounds; i++) {
        for (int w = 0; column == i % columns && w < words; w++) in[w] = i + w;
        MPI_Bcast(in, words, MPI_INT64_T, (int)(i % columns), grid);
        expect(in[0] == i && in[words - 1] == i + words - 1, "panels");
    }
    return 1;
}

static const Case CASES[] = {
    {"halo3d", halo3d, ANY_RANKS, make_grid, free_grid},
    {"waitany", waitany, ANY_RANKS, make_grid, free_grid},
    {"cg", cg},
    {"transpose", transpose},
    {"workers", workers},
    {"cannon", cannon},
    {"migrate", migrate},
    {"bsend", bsend, ANY_RANKS, attach_buffer, detach_buffer},
    {"scan", scan},
    {"panels", panels, ANY_RANKS, make_rows, free_grid},
};

int main(int argc, char **argv) { return run_cases(CASES, LENGTH(CASES), argc, argv); }
