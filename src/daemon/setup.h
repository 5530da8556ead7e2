/* A configuration with everything built from it, which is the only way to know that it is valid. */
#pragma once

#include "files/completion/rules.h"
#include "ship/consumer_config.h"
#include "sink/route/profile.h"

enum exit_status { STATUS_DONE, STATUS_FAILED, STATUS_USAGE };

struct setup {
    struct config *config;
    struct rules *rules;
    struct profiles *profiles;
    struct consumer_config *consumer_config;
};

/* `path` may be NULL. Usable only if nothing was reported as an error. */
struct setup setup_load(const char *path, const struct strings *overrides, struct report *report);
/* The same from a configuration, which it takes over. */
struct setup setup_of(struct config *config, struct report *report);
/* Tells its rules, before they are used, what the mount's own directories hide. */
void setup_hide_own_names(const struct setup *setup, const struct layout_paths *paths);
/* Those of its sinks and consumers. */
struct strings setup_destinations(const struct setup *setup);
/* What depends on the machine: looks for rclone, if it is needed. */
void setup_check_programs(const struct setup *setup, struct report *report);
/* Warns if the default strategy can judge no file of the directory `source`. */
void setup_check_source(const struct setup *setup, int source, struct report *report);
/* Its `timezone`; empty for the machine's. */
const char *setup_zone(const struct setup *setup);
/* Makes its `timezone` the local one. Call before any thread starts. */
void setup_apply_zone(const struct setup *setup, struct report *report);
void setup_free(struct setup *setup);
#define AUTO_SETUP __attribute__((cleanup(setup_free)))
