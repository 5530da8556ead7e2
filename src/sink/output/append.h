/* Writes a batch to its output files: all of it, or after a failure none. */
#pragma once

#include "base/time/timed_job.h"
#include "sink/output/batch.h"
#include "sink/output/partitions.h"
#include "sink/output/policy.h"

/* More to be committed together with the records: to the database, and to the shared store. */
struct commit_hooks {
    int (*commit)(void *context); /* or NULL */
    void *context;
    bool durable; /* that commit lets go of a durable copy of the records */
    struct transaction *transaction;
    /* Unless NULL. The first is committed with the marks of the outputs, and the second is called
     * at the last moment before the records are written. */
    int (*begin)(void *announcer);
    int (*announce)(void *announcer);
    void *announcer;
};

/* Where the values of fields show in one writer's places. */
struct shown_values {
    size_t plain_levels[AREA_COUNT]; /* before the first name with one; SIZE_MAX for none */
    bool in_file_names;
};

struct append {
    const struct batch *batch;
    const struct output_policy *policy;
    const struct closed_dirs *closed; /* or NULL */
    const struct shown_values *shown; /* or NULL */
    uid_t user;
    struct owner owner;
    uint64_t writer, file; /* as contributors; 0 for none */
    int64_t now;
    const char *error_directory;
    const char *log, *own_log; /* in the stamps of outputs; and of those that are never shared */
    struct commit_hooks hooks;
};

/* What appending needs. Borrowed. */
struct append_parts {
    const struct store *store;
    struct markers *markers;
    struct contributions *contributions;
    struct closer *closer;
    struct partitions *partitions;
    struct timed_job *syncing; /* of the outputs of SYNC_CONTRIBUTOR */
};

/* The room in which one writer's batches are appended. */
struct appender;

NEVER_NULL struct appender *appender_new(struct append_parts parts);
void appender_free(struct appender *appender);
/* The memory that it keeps between batches, and freeing that. */
size_t appender_footprint(const struct appender *appender);
void appender_trim(struct appender *appender);

int append_batch(struct appender *appender, const struct append *append);
/* After a failure: the group whose directory cannot be used; NULL for other causes. */
const struct group *appender_refused(const struct appender *appender);
