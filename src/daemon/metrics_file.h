/* metrics.file: rewritten on a thread of its own, which sleeps while nothing happens. */
#pragma once

#include "config/config.h"
#include "files/completion/state_counts.h"
#include "files/watcher/watcher.h"
#include "sink/layout.h"

/* Borrowed. */
struct metrics_file_options {
    struct bus *bus;
    struct watcher *watcher;
    struct state_counts *state_counts;
    json_t *(*describe)(void *context); /* the status */
    void *context;
};

struct metrics_file;

/* Refuses a path that cannot be written, or that the mount would take for one of its files. The
 * paths of the mount may be NULL. */
void metrics_file_check(const struct config *config, const struct layout_paths *paths,
                        struct report *report);

/* Subscribes to the bus. It writes nothing before it is started. */
NEVER_NULL struct metrics_file *metrics_file_new(const struct metrics_file_options *options);
void metrics_file_start(struct metrics_file *metrics);
/* Goes on with the file that `config` names, if any.  */
void metrics_file_configure(struct metrics_file *metrics, const struct config *config);
/* Has it written anew, soon. */
void metrics_file_refresh(struct metrics_file *metrics);
/* Removes the file, so that no one takes an ended mount for a quiet one. */
void metrics_file_stop(struct metrics_file *metrics);
/* Once nothing publishes any more. */
void metrics_file_free(struct metrics_file *metrics);
