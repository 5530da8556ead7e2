/* The timeouts of writers that hold lines back. Any thread may call. */
#pragma once

#include "base/time/clock.h"

enum occasion {
    OCCASION_TIME_UP,
    OCCASION_FLUSH, /* someone has asked for one */
    OCCASION_MOUNT, /* it begins or ends */
};

/* Starts zeroed but for `due`. */
struct timeout {
    struct deadline deadline;
    int (*due)(struct timeout *timeout, enum occasion occasion);
};

struct timeouts;

NEVER_NULL struct timeouts *timeouts_new(struct clock *clock);
/* Stop the clock first. `drop` gets those that are still set. */
void timeouts_free(struct timeouts *timeouts, void (*drop)(struct timeout *timeout));
/* NEVER takes it out. True if it was set, and so will not fall due for that. */
bool timeouts_set(struct timeouts *timeouts, struct timeout *timeout, int64_t when);
/* Makes all fall due now. Returns a failure among them. */
int timeouts_flush(struct timeouts *timeouts, enum occasion occasion);
