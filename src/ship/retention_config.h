/* What the retention keys say. Part of the settings. */
#pragma once

#include "config/config.h"
#include "config/template/template.h"
#include "sink/output/output_dirs.h"

struct retention_rule {
    struct strings match;     /* empty for the top level */
    int64_t keep;             /* 0 is off */
    struct template *move_to; /* NULL to delete */
};

struct retention_config {
    ARRAY(struct retention_rule) rules; /* the top level is last */
    int64_t max_size;                   /* 0 is off */
};

/* NULL if retention is off. */
struct retention_config *retention_config_new(const struct config *config, struct report *report);
void retention_config_free(struct retention_config *retention);
NEVER_NULL const struct retention_rule *retention_rule_of(const struct retention_config *retention,
                                                          const char *path);

/* What depends on the mount: resolves absolute targets, and refuses those in its views. Without a
 * source, only relative ones are checked. */
void retention_config_prepare(struct retention_config *retention, const struct layout_paths *paths,
                              struct report *report);
/* Whether a located directory is one of the mount's own. */
bool retention_target_is_reserved(const struct output_dirs *dirs, const struct layout_paths *paths,
                                  const char *directory);
