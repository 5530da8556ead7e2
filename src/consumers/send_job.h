/* Taking one file to one consumer, by its command or to its destination, and acknowledging it. */
#pragma once

#include "consumers/book.h"
#include "delivery/carrier.h"
#include "os/process.h"

/* Borrows everything. */
struct send_job {
    struct book *book;
    int consumer;
    const struct offer *offer;
    int source;
};

/* Each gives ESTALE if the file is not, or is no longer, what was offered. */

/* The command gets the file's path in `outbox`. */
int send_by_command(const struct send_job *job, const char *outbox, struct user_command command,
                    struct error *error);
/* `is_down` is as for remote_pool_run. */
int send_to_destination(const struct send_job *job, struct remote_pool *pool, bool *is_down,
                        struct error *error);
