/* A firmware in C, with no C library. It is rank 1 of a job whose rank 0 is the Rust image `serial`, on another board
 * at the far end of a serial port. Its steps are those of ../src/bin/serial/conversation.rs. */
#include <dunlin.h>

#include "board.h"

enum { OTHER = 0, ME = 1, WORDS = 2500, SUMS = 200 };

static unsigned char memory[12 << 10];
static dunlin *mpi;

static _Noreturn void fail(const char *why) {
    board_print("failed: ");
    board_print(why);
    board_print("\n");
    board_stop(false);
}

void dunlin_panic(void) { fail("a panic"); }

static void check(int code) {
    char text[160];
    if (code == DUNLIN_OK) return;
    dunlin_error_text(mpi, text, sizeof text);
    fail(text);
}

/* With one other rank, there is no need to look at `peer`. */
static ptrdiff_t read_port(void *context, int peer, void *space, size_t bytes) {
    return (ptrdiff_t)uart_read(space, bytes);
}

static ptrdiff_t write_port(void *context, int peer, const void *data, size_t bytes) {
    return (ptrdiff_t)uart_write(data, bytes);
}

static uint64_t pattern(int sender, size_t index) { return index * 0x9e3779b97f4a7c15u ^ (uint64_t)sender; }

/* More short messages than the receiver has room for, one that waits for its receive, and a large one. */
static void stream_from(int sender) {
    static uint64_t words[WORDS];
    for (int tag = 1; tag <= 102; tag++) {
        size_t count = tag <= 100 ? 2 : tag == 101 ? 3 : WORDS, bytes = count * sizeof words[0];
        if (sender == ME) {
            for (size_t i = 0; i < count; i++) words[i] = pattern(sender, i + tag);
            check((tag == 101 ? dunlin_ssend : dunlin_send)(mpi, DUNLIN_COMM_WORLD, words, bytes, OTHER, tag, NULL));
        } else {
            dunlin_status status;
            check(dunlin_recv(mpi, DUNLIN_COMM_WORLD, words, sizeof words, OTHER, DUNLIN_ANY_TAG, &status, NULL));
            if (status.tag != tag || status.bytes != bytes) fail("a message's tag or length is wrong");
            for (size_t i = 0; i < count; i++)
                if (words[i] != pattern(sender, i + tag)) fail("a message's words are wrong");
        }
    }
}

static void add_up_in_reverse(void) {
    dunlin_comm reversed;
    int rank;
    check(dunlin_comm_split(mpi, DUNLIN_COMM_WORLD, 0, -ME, &reversed, NULL));
    check(dunlin_comm_rank(mpi, reversed, &rank));
    if (rank != OTHER) fail("the place in the split is wrong");

    float sums[SUMS];
    for (int i = 0; i < SUMS; i++) sums[i] = i / 3.0f;
    check(dunlin_allreduce(mpi, reversed, sums, sums, SUMS, &dunlin_sum_f32, NULL));
    for (int i = 0; i < SUMS; i++)
        if (sums[i] != i / 2.0f + i / 3.0f) fail("the sums are wrong");
    check(dunlin_comm_free(mpi, &reversed));
}

int main(void) {
    static const dunlin_limits limits = DUNLIN_LIMITS_SMALL;
    static const dunlin_job job = {.rank = ME, .size = 2, .first_credit = 512};
    static const dunlin_streams port = {.read = read_port, .write = write_port};
    uart_start();
    check(dunlin_new_on_streams(memory, sizeof memory, &limits, &job, &port, &mpi));

    /* The Rust image says nothing until it has heard from this end. */
    uint32_t bits = 8 * sizeof(void *), far_bits;
    check(dunlin_send(mpi, DUNLIN_COMM_WORLD, &bits, sizeof bits, OTHER, 0, NULL));
    check(dunlin_recv(mpi, DUNLIN_COMM_WORLD, &far_bits, sizeof far_bits, OTHER, 0, NULL, NULL));
    if (far_bits != bits) fail("the far end is no 32-bit board");

    stream_from(OTHER);
    stream_from(ME);
    add_up_in_reverse();
    check(dunlin_leave(mpi, NULL));
    board_print("ok: C here and Rust there\n");
    return 0;
}
