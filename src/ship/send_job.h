/* Taking one file to one consumer, by its command, to its destination or into its sink, and
 * acknowledging it. */
#pragma once

#include "base/os/process.h"
#include "ship/delivery/remote_pool.h"
#include "ship/following.h"

/* Borrows everything. */
struct send_job {
    struct index *index;
    int consumer;
    const struct file_row *row;
    int source;
    const struct consumer *settings;
    const char *state_path;
    struct user_command limits; /* for a command or a converter: all but its words and path */
    const atomic_bool *stopping;
};

/* Each gives ESTALE if the file is not, or is no longer, what was offered. */

/* The command gets the file's path in `outbox`. */
int send_by_command(const struct send_job *job, const char *outbox, struct error *error);
int send_to_sink(const struct send_job *job, struct following *following, struct error *error);
/* `is_down` is as for remote_pool_run. */
int send_to_destination(const struct send_job *job, struct remote_pool *pool, bool *is_down,
                        struct error *error);
