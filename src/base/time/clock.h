/* The mount's clock, real or rehearsed, and the one thread that rings its alarms.
 * Instants and durations are milliseconds throughout settlefs; instants count from 1970 UTC. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/heap.h"
#include "base/os/now.h"

struct clock;

/* A subsystem keeps its own heap of deadlines and sets one alarm for the earliest. `ring` runs
 * with no lock held, and never beside another alarm's. */
struct alarm {
    struct deadline deadline;
    void (*ring)(struct alarm *alarm);
};

/* A rehearsal clock stands at `start`; NEVER gives the real clock. */
struct clock *clock_new(int64_t start);
/* No alarm rings once this has returned. */
void clock_stop(struct clock *clock);
void clock_free(struct clock *clock);

int64_t clock_now(const struct clock *clock);
bool clock_is_rehearsal(const struct clock *clock);
/* Sets a rehearsal clock, halting at each alarm on the way to ring it. */
void clock_move(struct clock *clock, int64_t target);
/* Makes `alarm` ring no later than `when`. */
void clock_ring_by(struct clock *clock, struct alarm *alarm, int64_t when);
