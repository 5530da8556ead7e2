/* The workers of each consumer that has a command, a destination or a sink. Any thread may call. */
#pragma once

#include "ship/following.h"

struct consumer_workers;

/* Borrows all but `outboxes`, their directory in the mount. */
NEVER_NULL struct consumer_workers *consumer_workers_new(struct index *index, struct bus *bus,
                                                         int source, const char *outboxes,
                                                         const char *state_path,
                                                         struct following *following);
/* Once the mount is usable, and after each reload: brings them in line with the index's settings.
 * One caller at a time, as for the next. */
void consumer_workers_renew(struct consumer_workers *consumer_workers);
void consumer_workers_stop(struct consumer_workers *consumer_workers);
/* And those of sinks, which end with the mount too. */
void consumer_workers_stop_commands(struct consumer_workers *consumer_workers);
bool consumer_workers_have(struct consumer_workers *consumer_workers, enum consumer_kind kind);
/* Gives each file of such consumers one more try, until `deadline`, which is monotonic. Not beside
 * a call that renews or stops them. */
void consumer_workers_drain(struct consumer_workers *consumer_workers, enum consumer_kind kind,
                            int64_t deadline);
/* Once they have stopped and the index tells of nothing any more. */
void consumer_workers_free(struct consumer_workers *consumer_workers);

/* Tries the files that have failed again. */
void consumer_workers_hurry(struct consumer_workers *consumer_workers);
/* Waits until every file has had a try, or for `patience`. Not beside consumer_workers_renew. */
void consumer_workers_settle(struct consumer_workers *consumer_workers, int64_t patience);
/* Adds the last errors to what index_describe gave. */
void consumer_workers_describe(struct consumer_workers *consumer_workers, json_t *consumers);
