/* A backlog is a file that is complete, and is being cut into records on a thread
 * of its own. Any thread may call. */
#pragma once

#include "sink/stream/writer.h"

struct backlogs;

/* `spool` is borrowed. */
NEVER_NULL struct backlogs *backlogs_new(struct routes *routes, const char *spool);
/* What is not routed yet is left to the next mount. */
void backlogs_free(struct backlogs *backlogs);

/* Takes over a writer that has adopted a backlog. */
void backlogs_add(struct backlogs *backlogs, struct writer *writer);
/* 0 if there is none of that name; else the failure of its last try, or EINPROGRESS. */
int backlogs_look_up(struct backlogs *backlogs, const char *name);
bool backlogs_are_busy(const struct backlogs *backlogs);
/* Waits for those whose records could show up at `path` in the source, or with NULL for all. */
bool backlogs_await(struct backlogs *backlogs, const char *path, struct waiter *waiter);
/* While there are so many that memory would not stay flat: waits for a try at any one to end. */
bool backlogs_are_crowded(const struct backlogs *backlogs);
bool backlogs_await_any(struct backlogs *backlogs, struct waiter *waiter);
/* Makes those of a sink file durable, routed or not. */
int backlogs_sync_file(struct backlogs *backlogs, uint64_t file);
/* Tries the failed ones again, and blocks until each is routed or has failed. */
int backlogs_flush(struct backlogs *backlogs);
/* Adds an object for each to `array`, as for an output that is closing. */
void backlogs_describe(struct backlogs *backlogs, json_t *array);
