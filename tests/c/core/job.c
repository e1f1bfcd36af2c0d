#include "job.h"

dunlin *mpi[RANKS];
unsigned char memory[RANKS][MEMORY];
const dunlin_limits limits = {.requests = 12, .envelopes = 8, .budget = 4096, .communicators = 4, .heap = 6144};

/* It holds one frame, so links are often full. */
static struct link {
    size_t bytes;
    bool is_queued;
    unsigned char frame[FRAME];
} links[RANKS][RANKS];

static struct end {
    int rank, loss;
    bool is_gone, knows_of[RANKS];
} ends[RANKS];

static bool is_queueing;

static int send(void *context, int peer, size_t bytes, dunlin_frame *frame) {
    struct link *link = &links[((struct end *)context)->rank][peer];
    CHECK(bytes > 0 && bytes <= FRAME);
    if (link->bytes > 0 || ends[peer].is_gone) return DUNLIN_SENT_FULL;
    dunlin_frame_write(frame, link->frame);
    link->bytes = bytes;
    link->is_queued = is_queueing;
    return is_queueing ? DUNLIN_SENT_QUEUED : DUNLIN_SENT_GONE;
}

static bool poll(void *context, dunlin_sink *sink) {
    struct end *end = context;
    bool has_worked = false;
    EACH_RANK(peer) {
        struct link *out = &links[end->rank][peer], *in = &links[peer][end->rank];
        if (out->is_queued) {
            out->is_queued = false, has_worked = true;
            dunlin_sink_drained(sink, peer);
        }
        if (in->bytes > 0 && !in->is_queued) {
            dunlin_sink_frame(sink, peer, in->frame, in->bytes);
            in->bytes = 0, has_worked = true;
        } else if (peer != end->rank && ends[peer].is_gone && !end->knows_of[peer]) {
            end->knows_of[peer] = has_worked = true;
            dunlin_sink_lost(sink, peer, ends[peer].loss);
        }
    }
    return has_worked;
}

static bool leave(void *context) {
    struct end *end = context;
    EACH_RANK(peer) if (links[end->rank][peer].is_queued) return false;
    return end->is_gone = true;
}

static void idle(void *context) {
    EACH_RANK(rank) if (&ends[rank] != context && !ends[rank].is_gone) dunlin_poll(mpi[rank]);
}

void start_job(bool queues) {
    is_queueing = queues;
    EACH_RANK(rank) {
        EACH_RANK(peer) links[rank][peer] = (struct link){0};
        ends[rank] = (struct end){.rank = rank, .loss = DUNLIN_LOSS_LEFT};
        dunlin_job job = {.rank = rank, .size = RANKS};
        dunlin_transport transport = {&ends[rank], FRAME, send, poll, leave, idle};
        size_t bytes = dunlin_bytes(&limits, &job);
        CHECK(rank + bytes <= MEMORY);
        /* Each at another alignment. */
        int code = dunlin_new(memory[rank] + rank, bytes, &limits, &job, &transport, &mpi[rank]);
        expect(HERE, &mpi[rank], code, DUNLIN_OK, "");
    }
}

void end_job(void) {
    EACH_RANK(rank) {
        dunlin_limits usage;
        OK(dunlin_usage, mpi[rank], &usage);
        CHECK(usage.requests == 0 && usage.envelopes == 0 && usage.communicators == 2);
    }
    EACH_RANK(rank) OK(dunlin_leave, mpi[rank], NULL);
}

void kill_rank(int rank) { ends[rank].is_gone = true, ends[rank].loss = DUNLIN_LOSS_DIED; }

void wait_for_all(dunlin_request requests[RANKS]) {
    EACH_RANK(rank) {
        OK(dunlin_wait, mpi[rank], &requests[rank], NULL);
        CHECK(requests[rank] == DUNLIN_REQUEST_NULL);
    }
}

void fail(const char *place, const char *what) {
    const char *parts[] = {"failed: ", place, ": ", what, "\n"};
    for (int i = 0; i < 5; i++) board_print(parts[i]);
    board_stop(false);
}

void dunlin_panic(void) { fail(HERE, "a panic"); }

static bool contains(const char *line, const char *text) {
    size_t same = 0;
    while (text[same] && line[same] == text[same]) same++;
    return !text[same] || (*line && contains(line + 1, text));
}

void expect(const char *place, dunlin *const *instance, int code, int wanted, const char *text) {
    char line[200];
    CHECK(dunlin_error_text(*instance, line, sizeof line) < sizeof line);
    if (code != wanted || !contains(line, text)) fail(place, code == DUNLIN_OK ? "the call succeeded" : line);
}

int main(void) {
    test_messages();
    test_collectives();
    test_errors();
    test_instances();
    board_print("ok: dunlin.h keeps its promises\n");
    return 0;
}
