/* Writes a batch to its output files: all of it, or after a failure none. */
#pragma once

#include "sink/output/batch.h"
#include "sink/output/outputs.h"

/* One writer's side. The first part is the caller's to set; the rest starts zeroed. */
struct appender {
    const struct profile *profile;
    uid_t user;
    struct owner owner;
    int64_t now;
    const char *error_directory;
    /* Optional: more changes for the database, to be committed together with the records. */
    int (*confirm)(void *context);
    void *context;
    bool durable; /* that commit lets go of a durable copy of the records */

    size_t attached; /* at least as many as the outputs that know it as a writer */
    /* After a failure, the group whose directory cannot be used; NULL for other causes. */
    const struct group *refused;
    ARRAY(struct addition) additions;
    struct buffer key, gathered;
};

int append_batch(struct outputs *outputs, struct appender *appender, struct batch *batch);
/* The memory that it keeps between batches, and freeing that. It stays usable. */
size_t appender_footprint(const struct appender *appender);
void appender_free(struct appender *appender);
