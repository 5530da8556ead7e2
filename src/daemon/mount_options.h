/* What -o can hold: settlefs's own options, configuration keys, and FUSE's options. */
#pragma once

#include "config/report.h"

/* Starts zeroed. A string that is NULL was not given. */
struct mount_options {
    char *config, *state, *clock, *completed_name, *sink_name, *outbox_name;
    bool show_views, no_passthrough, no_symlinks, remount;
    int max_threads;
    struct strings overrides; /* KEY=VALUE */
    struct strings fuse;
};

/* Adds a list separated by commas, in which \, is a comma itself. */
void mount_options_add(struct mount_options *options, const char *list, struct report *report);
/* Fills in the defaults. */
void mount_options_finish(struct mount_options *options, struct report *report);
void mount_options_free(struct mount_options *options);
