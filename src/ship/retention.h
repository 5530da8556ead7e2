/* Takes files away once nobody needs them, on a thread of its own. Any thread may call. */
#pragma once

#include "files/completion/completion.h"
#include "ship/archive/archives.h"
#include "sink/output/output_dirs.h"
#include "state/shared_layouts.h"

struct retention;

/* Borrowed. */
struct retention_options {
    struct layout_paths paths;
    const char *state_path;
    struct index *index;
    struct completion *completion;
    struct output_dirs *sink_output_dirs;
    struct clock *clock;
    struct bus *bus;
    struct retention_totals *totals;
    /* As sink_describe_aside. */
    void (*describe_aside)(void *context, json_t *array);
    void *context;
    struct archives *archives;
};

/* Once the index has settings, and before the watcher starts. Undoes what a crash has left half
 * done, even if retention is off. */
NEVER_NULL struct retention *retention_new(const struct retention_options *options);
/* Nothing is taken once this has returned. */
void retention_stop(struct retention *retention);
/* Stop the clock, the watcher and the consumers first. */
void retention_free(struct retention *retention);

/* Between these two no file goes, so that new settings hold from the moment they are in force. */
void retention_pause(struct retention *retention);
void retention_resume(struct retention *retention);

/* Takes what is due now, and waits for that. */
void retention_sweep(struct retention *retention);
json_t *retention_describe(struct retention *retention);
