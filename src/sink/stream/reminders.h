/* Tells writers that hold lines back when their time is up. Any thread may call. */
#pragma once

#include "time/clock.h"

/* Starts zeroed but for `due`. */
struct reminder {
    struct deadline deadline;
    /* `early` says that its time is not up, but someone has asked for a flush. */
    int (*due)(struct reminder *reminder, bool early);
};

struct reminders;

NEVER_NULL struct reminders *reminders_new(struct clock *clock);
/* Stop the clock first. `drop` gets those that are still set. */
void reminders_free(struct reminders *reminders, void (*drop)(struct reminder *reminder));
/* NEVER takes it out. True if it was set, and so will not fall due for that. */
bool reminders_set(struct reminders *reminders, struct reminder *reminder, int64_t when);
/* Makes all fall due now. Returns a failure among them. */
int reminders_flush(struct reminders *reminders);
