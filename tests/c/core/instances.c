/* The making of an instance, and transports that break the rules. */
#include "job.h"

static dunlin *one;
static const dunlin_job pair = {.rank = 0, .size = 2};

static enum { NONE, UNWRITTEN, WRITTEN_BUT_FULL, TWICE, ANSWER, STRANGER, SELF, EMPTY, LOSS, REENTERS, GARBLES } flaw;

static int send(void *context, int peer, size_t bytes, dunlin_frame *frame) {
    unsigned char space[FRAME];
    if (flaw != UNWRITTEN) dunlin_frame_write(frame, space);
    if (flaw == TWICE) dunlin_frame_write(frame, space);
    return flaw == WRITTEN_BUT_FULL ? DUNLIN_SENT_FULL : flaw == ANSWER ? -1 : DUNLIN_SENT_GONE;
}

static bool poll(void *context, dunlin_sink *sink) {
    if (flaw == STRANGER) dunlin_sink_frame(sink, 2, "x", 1);
    if (flaw == SELF) dunlin_sink_drained(sink, 0);
    if (flaw == EMPTY) dunlin_sink_frame(sink, 1, "x", 0);
    if (flaw == LOSS) dunlin_sink_lost(sink, 1, 4);
    if (flaw == GARBLES) dunlin_sink_frame(sink, 1, "\xff", 1);
    if (flaw == REENTERS) {
        FAILS(DUNLIN_ERR_STATE, "inside another call", dunlin_barrier, one, WORLD, NULL);
        dunlin_sink_lost(sink, 1, DUNLIN_LOSS_UNREACHABLE);
    }
    return false;
}

static const dunlin_transport transport = {.frame_limit = FRAME, .send = send, .poll = poll};

#define STARTS(code, text, function, ...) expect(HERE, &one, function(__VA_ARGS__, &one), code, text)
#define REFUSED(text, ...) STARTS(DUNLIN_ERR_ARGUMENT, text, dunlin_new, memory, MEMORY, __VA_ARGS__)

static void the_arguments_of_an_instance_are_checked(void) {
    STARTS(DUNLIN_ERR_ARGUMENT, "there is no instance", dunlin_new, NULL, MEMORY, &limits, &pair, &transport);
    STARTS(DUNLIN_ERR_FULL, "there is no instance", dunlin_new, memory, 8, &limits, &pair, &transport);
    STARTS(DUNLIN_ERR_FULL, "dunlin_new: 500 bytes were lent, but this job and these limits need ", dunlin_new, memory,
           500, &limits, &pair, &transport);
    FAILS(DUNLIN_ERR_STATE, "failed to start", dunlin_barrier, one, WORLD, NULL);
    REFUSED("`limits`", NULL, &pair, &transport);
    REFUSED("`transport`", &limits, &pair, NULL);
    REFUSED("at least one rank (got 0)", &limits, &(dunlin_job){0}, &transport);
    REFUSED("no rank 2", &limits, (&(dunlin_job){.rank = 2, .size = 2}), &transport);
    REFUSED("`poll`", &limits, &pair, (&(dunlin_transport){.frame_limit = FRAME, .send = send}));
    REFUSED("`frame_limit`", &limits, &pair, (&(dunlin_transport){.frame_limit = 95, .send = send, .poll = poll}));
    STARTS(DUNLIN_ERR_FULL, "need", dunlin_new, memory, MEMORY, (&(dunlin_limits){SIZE_MAX, 8, SIZE_MAX, 3, 0}), &pair,
           &transport);
    STARTS(DUNLIN_ERR_FULL, "communicators", dunlin_new, memory, MEMORY, &(dunlin_limits){0}, &pair, &transport);
    CHECK(dunlin_bytes(&limits, NULL) == 0);
    CHECK(dunlin_new(memory, MEMORY, &limits, &pair, &transport, NULL) == DUNLIN_ERR_ARGUMENT);
}

static void empty_pools_are_errors(void) {
    int word = 0;
    STARTS(DUNLIN_OK, "no call has failed", dunlin_new, memory, MEMORY, &(dunlin_limits){.communicators = 2}, &pair,
           &transport);
    FAILS(DUNLIN_ERR_FULL, "requests", dunlin_recv, one, WORLD, NULL, 0, 1, 0, NULL, NULL);
    FAILS(DUNLIN_ERR_FULL, "too small", dunlin_allreduce, one, WORLD, &word, &word, 1, &dunlin_sum_i32, NULL);
}

static void a_broken_rule_stops_the_instance(void) {
    static const char *const texts[] = {
        [UNWRITTEN] = "must call dunlin_frame_write", [WRITTEN_BUT_FULL] = "and only then",
        [TWICE] = "at most once",                     [ANSWER] = "DUNLIN_SENT_",
        [STRANGER] = "another rank of the job",       [SELF] = "another rank of the job",
        [EMPTY] = "at least one byte",                [LOSS] = "DUNLIN_LOSS_",
        [REENTERS] = "rank 1 cannot be reached",      [GARBLES] = "rank 1 broke the protocol",
    };
    for (flaw = UNWRITTEN; flaw <= GARBLES; flaw++) {
        int code = flaw >= REENTERS ? DUNLIN_ERR_PEER_LOST : DUNLIN_ERR_TRANSPORT;
        STARTS(DUNLIN_OK, "", dunlin_new, memory, MEMORY, &limits, &pair, &transport);
        FAILS(code, texts[flaw], dunlin_ssend, one, WORLD, "x", 1, 1, 0, NULL);
        FAILS(code, texts[flaw], dunlin_recv, one, WORLD, NULL, 0, 1, 0, NULL, NULL);
    }
    flaw = NONE;
}

static ptrdiff_t read_too_much(void *context, int peer, void *space, size_t bytes) { return peer == 3 ? bytes + 1 : 0; }

static ptrdiff_t write_all(void *context, int peer, const void *data, size_t bytes) { return bytes; }

static void streams_fit_in_what_the_header_says(void) {
    dunlin_streams streams = {.read = read_too_much, .write = write_all};
    for (int skipped = 0; skipped < 16; skipped++) {
        dunlin_job job = {.rank = 0, .size = 1 + skipped % RANKS};
        size_t bytes = dunlin_bytes(&limits, &job) + job.size * DUNLIN_STREAM_BYTES;
        unsigned char *start = (unsigned char *)memory + skipped;
        STARTS(DUNLIN_ERR_FULL, "need", dunlin_new_on_streams, start, bytes - 1, &limits, &job, &streams);
        STARTS(DUNLIN_OK, "", dunlin_new_on_streams, start, bytes, &limits, &job, &streams);
    }
    FAILS(DUNLIN_ERR_PEER_LOST, "rank 3 has died", dunlin_recv, one, WORLD, NULL, 0, 3, 0, NULL, NULL);
    streams.write = NULL;
    STARTS(DUNLIN_ERR_ARGUMENT, "`write`", dunlin_new_on_streams, memory, MEMORY, &limits, &pair, &streams);
}

void test_instances(void) {
    the_arguments_of_an_instance_are_checked();
    empty_pools_are_errors();
    a_broken_rule_stops_the_instance();
    streams_fit_in_what_the_header_says();
}
