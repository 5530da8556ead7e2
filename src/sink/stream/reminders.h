/* Tells writers that hold lines back when their time is up. Any thread may call. */
#pragma once

#include "time/clock.h"

enum occasion {
    OCCASION_TIME_UP,
    OCCASION_FLUSH, /* someone has asked for one */
    OCCASION_MOUNT, /* it begins or ends */
};

/* Starts zeroed but for `due`. */
struct reminder {
    struct deadline deadline;
    int (*due)(struct reminder *reminder, enum occasion occasion);
};

struct reminders;

NEVER_NULL struct reminders *reminders_new(struct clock *clock);
/* Stop the clock first. `drop` gets those that are still set. */
void reminders_free(struct reminders *reminders, void (*drop)(struct reminder *reminder));
/* NEVER takes it out. True if it was set, and so will not fall due for that. */
bool reminders_set(struct reminders *reminders, struct reminder *reminder, int64_t when);
/* Makes all fall due now. Returns a failure among them. */
int reminders_flush(struct reminders *reminders, enum occasion occasion);
