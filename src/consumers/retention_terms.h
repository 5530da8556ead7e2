/* What the retention keys say. Part of the terms. */
#pragma once

#include "config/config.h"
#include "sink/output/places.h"
#include "template/template.h"

struct retention_rule {
    struct strings match;     /* empty for the top level */
    int64_t keep;             /* 0 is off */
    struct template *move_to; /* NULL to delete */
};

struct retention_terms {
    ARRAY(struct retention_rule) rules; /* the top level is last */
    int64_t max_size;                   /* 0 is off */
};

/* NULL if retention is off. */
struct retention_terms *retention_terms_new(const struct config *config, struct report *report);
void retention_terms_free(struct retention_terms *terms);
NEVER_NULL const struct retention_rule *retention_rule_of(const struct retention_terms *terms,
                                                          const char *path);

/* What depends on the mount: resolves absolute targets, and refuses those in its views. Without a
 * source, only relative ones are checked. */
void retention_terms_prepare(struct retention_terms *terms, const struct layout_paths *paths,
                             struct report *report);
/* Whether a located directory is one of the mount's own. */
bool retention_target_is_reserved(const struct places *places, const struct layout_paths *paths,
                                  const char *directory);
