/* The jobs that take one consumer its files. The index is the queue, and only a bounded part of it
 * is in memory. Any thread may call. */
#pragma once

#include "ship/following.h"

struct workers;

struct workers_options {
    struct index *index;
    struct consumer_config *consumer_config; /* it takes a reference */
    const struct consumer *consumer;
    int source;
    const char *outboxes;   /* their directory in the mount */
    const char *state_path; /* borrowed */
    struct following *following;
};

NEVER_NULL struct workers *workers_new(const struct workers_options *options);
/* Starts no more, breaks off transfers, and gives commands a moment. Does not wait. */
void workers_stop(struct workers *workers);
void workers_free(struct workers *workers);
/* As it was when they were made. */
const struct consumer *workers_consumer(const struct workers *workers);
/* Takes the same consumer's new settings. Its limits also hold for the jobs that are running. */
void workers_set_config(struct workers *workers, struct consumer_config *consumer_config,
                        const struct consumer *consumer);

/* None of these three calls the index. */
/* A name has come into the outbox. Nothing starts before the next call. */
void workers_note_offer(struct workers *workers, const char *shown_path);
void workers_wake(struct workers *workers);
/* Looks at all that is owed, and ends every back-off. */
void workers_hurry(struct workers *workers);

/* Waits until every file has had a try, or until `deadline`, which is monotonic. */
void workers_settle(struct workers *workers, int64_t deadline);
/* Adds its last error, if there is one. */
void workers_describe(struct workers *workers, json_t *object);
