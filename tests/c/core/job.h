/* Tests of dunlin.h. They use no C library, so they run on the board too. All ranks are instances on one stack: a
 * blocked one polls the others from its idle hook. */
#include <dunlin.h>

#include "board.h"

enum { RANKS = 4, MEMORY = 20000, FRAME = 128 };
#define WORLD DUNLIN_COMM_WORLD

extern dunlin *mpi[RANKS];
extern unsigned char memory[RANKS][MEMORY];
extern const dunlin_limits limits;

/* Starts a fresh job, whose transport either puts frames in place at once or queues them. */
void start_job(bool queues);
/* All ranks leave, once their pools are seen to be as empty as at the start. */
void end_job(void);
/* The rank is never polled again, and the transport tells the others. */
void kill_rank(int rank);
void wait_for_all(dunlin_request requests[RANKS]);

_Noreturn void fail(const char *place, const char *what);
void expect(const char *place, dunlin *const *instance, int code, int wanted, const char *text);

#define TEXT_(x) #x
#define TEXT(x) TEXT_(x)
#define HERE __FILE__ ":" TEXT(__LINE__)
#define CHECK(claim) ((claim) ? (void)0 : fail(HERE, #claim))
#define EACH_RANK(rank) for (int rank = 0; rank < RANKS; rank++)
/* Each calls `function` on an instance. It must succeed, or else fail with this code and a line that has `text`. */
#define OK(function, instance, ...) expect(HERE, &instance, function(instance, __VA_ARGS__), DUNLIN_OK, "")
#define FAILS(code, text, function, instance, ...) expect(HERE, &instance, function(instance, __VA_ARGS__), code, text)

void test_messages(void), test_collectives(void), test_errors(void), test_instances(void);
