/* Taking one file to one consumer: by its command, or to its destination. */
#pragma once

#include "consumers/book.h"
#include "delivery/carrier.h"

/* Borrows everything. */
struct errand {
    struct book *book;
    const struct consumer *consumer;
    int number;
    const struct offer *offer;
    int source;
    const char *outbox; /* the consumer's, in the mount */
};

/* Each gives ESTALE if the file is no longer what was offered. The command is killed once `stop` is
 * readable. */
int errand_run_command(const struct errand *errand, int stop, struct error *error);
int errand_send(const struct errand *errand, struct carrier *carrier, int64_t patience,
                struct error *error);
