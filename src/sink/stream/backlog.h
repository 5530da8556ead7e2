/* The complete inputs that wait to be routed, and the threads that route them. Any thread may call.
 */
#pragma once

#include "sink/stream/writer.h"

struct backlog;

NEVER_NULL struct backlog *backlog_new(struct routes *routes);
/* What is not routed yet is left to the next mount. */
void backlog_free(struct backlog *backlog);

/* Takes over a writer whose input is complete. */
void backlog_add(struct backlog *backlog, struct writer *writer);
/* 0 if there is none of that name; else the failure of its last try, or EINPROGRESS. */
int backlog_look_up(struct backlog *backlog, const char *name);
bool backlog_is_busy(const struct backlog *backlog);
/* Waits for those whose records could show up at `path` in the source, or with NULL for all. */
bool backlog_await(struct backlog *backlog, const char *path, struct waiter *waiter);
/* While there are so many that memory would not stay flat: waits for a try at any one to end. */
bool backlog_is_crowded(const struct backlog *backlog);
bool backlog_await_any(struct backlog *backlog, struct waiter *waiter);
/* Makes those of a sink file durable, routed or not. */
int backlog_sync_file(struct backlog *backlog, uint64_t file);
/* Tries the failed ones again, and blocks until each is routed or has failed. */
int backlog_flush(struct backlog *backlog);
/* Adds an object for each to `array`, as for an output that is closing. */
void backlog_describe(struct backlog *backlog, json_t *array);
