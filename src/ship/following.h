/* consumer.sink: has each file that such a consumer covers visited (sink/follow/visit.h) when the
 * watcher sees it change. A file that is not completed is kept open, so that its last lines outlast
 * its name. Any thread may call. */
#pragma once

#include "ship/index/index.h"
#include "sink/sink.h"

struct following;

/* Borrowed. */
struct following_options {
    const struct layout_paths *paths;
    struct database *database;
    struct completion *completion;
    const struct source_observer *next; /* is told all that this is */
};

/* Before the sink, which closes the descriptors that the last server left. Takes a reference. */
NEVER_NULL struct following *following_new(const struct following_options *options,
                                           struct consumer_config *config);
NEVER_NULL const struct source_observer *following_observer(struct following *following);
/* Before the watcher starts. */
void following_start(struct following *following, struct sink *sink);
/* Nothing is routed once it returns. These two take NULL. */
void following_stop(struct following *following);
/* Stop the watcher and the consumers' workers first. */
void following_free(struct following *following);
/* On one thread, around a change of the sinks. Have the watcher make a whole pass next. */
void following_pause(struct following *following);
void following_resume(struct following *following, struct consumer_config *config);

/* Before a file loses its name through the mount, since the watcher may not have seen it yet. */
void following_prepare_removal(struct following *following, const struct source_file *file,
                               const struct judgement *judgement);
/* Whether there is such a consumer. */
bool following_is_needed(struct following *following);
/* Waits until what the watcher has told of has had a try, or until `deadline`, which is monotonic.
 * With `flushes`, whole lines wait no longer for the rest of their record. */
void following_settle(struct following *following, bool flushes, int64_t deadline);

/* Borrows everything. */
struct completed_file {
    const char *consumer, *log;
    const struct source_file *file;
    const struct way *way;
    const atomic_bool *stopping;
};

/* Routes the rest of it, durably. ESTALE if the consumer has gone. */
int following_finish(struct following *following, const struct completed_file *completed,
                     struct error *error);
/* Adds to what index_describe gave. */
void following_describe(struct following *following, json_t *consumers);
