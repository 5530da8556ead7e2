/* The inotify events that are yet to be raised, kept in the estate. Any thread may add; one takes.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "util/memory.h"

enum tiding_place { IN_THE_MIRROR, IN_COMPLETED, IN_AN_OUTBOX, IN_EVERY_VIEW };

struct tiding {
    enum tiding_place place;
    bool is_directory, departs;
    const char *path;
    const char *consumer; /* for an outbox */
    uint64_t behind;      /* once taken: how many of its kind were waiting behind it */
};

struct tidings;

NEVER_NULL struct tidings *tidings_open(void);
void tidings_close(struct tidings *tidings);
void tidings_add(struct tidings *tidings, const struct tiding *tiding);
/* Waits for one that is due, which stays valid and first until tidings_done. False once stopped. */
bool tidings_await(struct tidings *tidings, struct tiding *tiding);
void tidings_done(struct tidings *tidings, const struct tiding *tiding);
void tidings_stop(struct tidings *tidings);
