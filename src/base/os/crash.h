/* Blames a crash on what the crashing thread was doing. A signal from outside blames nothing. */
#pragma once

#include <stdatomic.h>

/* On the stack of the thread that sets it. Marks nest, and a crash counts for all of them. */
struct crash_mark {
    atomic_uint *crashes; /* in the shared state */
    struct crash_mark *outer;
};

/* Handles the fatal signals and exit(). Call once, before any thread starts. */
void crash_watch(void);
/* If this thread ends the process before crash_unmark, *crashes goes up by one. */
void crash_mark(struct crash_mark *mark, atomic_uint *crashes);
void crash_unmark(struct crash_mark *mark);
