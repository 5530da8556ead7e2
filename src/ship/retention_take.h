/* Deleting or moving one file, if it may still be taken at that moment. One call at a time. */
#pragma once

#include "base/os/thread.h"
#include "ship/retention.h"

/* For which a file is left alone after a rename, since logrotate may be about to compress it. */
#define ROTATION_TIME (5 * SECOND)

struct taker {
    struct retention_options options;
    struct output_dirs *targets;
    struct mutex lock; /* held from the last check of a file until it has gone */
    uint64_t epoch;    /* of the settings; with the lock */
    atomic_bool stopping;
};

/* `consumer_config` are those of `epoch`. ESTALE if the index is out of date about the file, EBUSY
 * if it is owed, pending or being written, EAGAIN if it is being rotated, and ECANCELED if the
 * epoch has passed or the mount is ending. A rehearsal only logs. */
int taker_take(struct taker *taker, const struct consumer_config *consumer_config, uint64_t epoch,
               const struct file_row *row, struct error *error);
void taker_recover(struct taker *taker);
