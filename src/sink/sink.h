/* The sink of one mount. Any thread may call. */
#pragma once

#include "base/os/files.h"
#include "base/os/log.h"
#include "base/time/clock.h"
#include "base/waiter.h"
#include "ship/delivery/delivery.h"
#include "sink/layout.h"
#include "sink/replay.h"
#include "sink/route/profile.h"
#include "sink/route/record_counts.h"
#include "state/state.h"

struct sink;

struct sink_options {
    struct state *state;
    struct clock *clock;
    struct layout_paths paths;
    struct bus *bus;
    struct spool *spool;
    struct delivery *delivery;
    struct record_counts *record_counts;
};

/* Takes over the reference to `profiles`, also on failure, and finishes what the last mount left.
 */
int sink_new(const struct sink_options *options, struct profiles *profiles, struct sink **sink,
             struct error *error);
/* Closes every writer and output. `writers_gone` says that no program can have a file open. False
 * if something is left for the next mount to finish. */
bool sink_finish(struct sink *sink, bool writers_gone);
/* Stop the clock first. */
void sink_free(struct sink *sink);
/* Takes over the reference. Open outputs keep their names and deadlines. */
void sink_set_profiles(struct sink *sink, struct profiles *profiles);

/* With an inherited shared state, sink_new goes on where the last server stopped. Find its entries
 * and handles again (namespace/entry.h), and then call the second, before any request is served. A
 * server that is being replaced, or whose takeover fails, just exits: sink_finish and sink_free are
 * for the end of the mount. */
struct entries *sink_entries(struct sink *sink);
void sink_end_resumption(struct sink *sink);

struct output_dirs *sink_output_dirs(struct sink *sink);
struct entry *sink_root(struct sink *sink);
const struct streams *sink_streams(struct sink *sink);
struct underneath *sink_underneath(struct sink *sink);
/* Returns once every output is final or queued for delivery. */
int sink_flush(struct sink *sink, struct error *error);
/* As replay_file. */
int sink_replay(struct sink *sink, const struct replay_wish *wish, json_t *summary,
                struct error *error);
/* Adds an object to `array` for each directory at or below which files are set aside. */
void sink_describe_aside(struct sink *sink, json_t *array);
/* Makes its directories durable, and the renames of whole files made so far. */
int sink_sync_names(struct sink *sink);
/* Waits for the records and final names that are on their way to a directory of the source: those
 * that could be called `name`, or with NULL any. See base/waiter.h. */
bool sink_await_names(struct sink *sink, const char *directory, const char *name,
                      struct waiter *waiter);
/* The same for every directory, on the calling thread. */
void sink_settle(struct sink *sink);
bool sink_has_journals(const struct sink *sink);
/* Waits until what is now in the journals of the file with this inode number, or with 0 in any, has
 * been routed. With `retry`, also for those that are failing. See base/waiter.h. */
bool sink_await_journals(struct sink *sink, uint64_t file, bool retry, struct waiter *waiter);
/* Before a write to the file with this inode number: waits while too many of its outputs are
 * closing, so that memory stays flat. See base/waiter.h. */
bool sink_await_room(struct sink *sink, uint64_t file, struct waiter *waiter);
/* Whether sink_await_names could have anything to wait for. */
bool sink_is_closing(const struct sink *sink);
/* Adds its counts and open files to `object`. */
void sink_describe(struct sink *sink, json_t *object);
