/* The sink of one mount. Any thread may call. */
#pragma once

#include "sink/output/store.h"
#include "sink/records/profile.h"
#include "state/state.h"

struct sink;

struct sink_options {
    struct state *state;
    struct clock *clock;
    struct layout_paths paths;
    struct publication_listener listener;
};

/* What depends on the mount or the machine: resolves absolute templates, and looks for rclone. */
void sink_prepare_profiles(struct profiles *profiles, const struct layout_paths *paths,
                           struct report *report);

/* Takes over the reference to `profiles`, and finishes what the last mount left. On failure too,
 * *sink is for sink_free. */
int sink_new(const struct sink_options *options, struct profiles *profiles, struct sink **sink,
             struct error *error);
/* Closes every writer and output. `writers_gone` says that no program can have a file open. False
 * if something is left for the next mount to finish. */
bool sink_finish(struct sink *sink, bool writers_gone);
/* Stop the clock first. */
void sink_free(struct sink *sink);
/* Takes over the reference. Open outputs keep their names and deadlines. */
void sink_set_profiles(struct sink *sink, struct profiles *profiles);

struct entry *sink_root(struct sink *sink);
struct delivery *sink_delivery(struct sink *sink);
/* Returns once every output is final or queued for delivery. */
int sink_flush(struct sink *sink, struct error *error);
/* Makes its directories durable, and the renames of whole files made so far. */
int sink_sync_names(struct sink *sink);
/* Waits for the files that are getting their final names in a directory of the source, or with
 * NULL anywhere. True if it waited. */
bool sink_await(struct sink *sink, const char *directory);
/* Whether sink_await could have anything to wait for. */
bool sink_is_closing(const struct sink *sink);
/* Adds its counts and open files to `object`. */
void sink_describe(struct sink *sink, json_t *object);
