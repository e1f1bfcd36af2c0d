/* Counts allocations while messages flow. */
#include "job.h"

#include "allocator.h"
