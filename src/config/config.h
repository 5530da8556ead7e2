/* A whole configuration: a file, and the keys given with -o on top of it. */
#pragma once

#include "config/settings.h"

enum { MOST_CONSUMERS = 32 };

struct sections {
    struct settings **items;
    size_t count, capacity;
};

struct config {
    struct settings *defaults, *top;
    struct sections rules, sinks, consumers;
    char *folder;     /* of the file, against which a relative plug-in or program is found */
    json_t *document; /* the file as it was read; or NULL */
    /* Set, and borrowed, in a server that takes over. It has found this configuration valid before,
     * and reaches what is below the mount point through `source`, since nobody serves it yet. */
    const char *mountpoint;
    int source;
};

/* `path` may be NULL; `overrides` are KEY=VALUE. What is wrong is reported and left at its
 * default, so that further checks can go on. */
NEVER_NULL struct config *config_load(const char *path, const struct strings *overrides,
                                      struct report *report);
/* The same from a parsed file. */
NEVER_NULL struct config *config_from(const char *path, json_t *document,
                                      const struct strings *overrides, struct report *report);
/* The same with its folder known, so that `path` is only a name for messages. */
NEVER_NULL struct config *config_in(const char *folder, const char *path, json_t *document,
                                    const struct strings *overrides, struct report *report);
void config_free(struct config *config);
/* Whether it has consumers or retention, and so acts on completed files by itself. */
bool config_ships_or_takes(const struct config *config);
/* Makes a path that is written in the configuration absolute. */
NEVER_NULL char *config_path(const struct config *config, const char *path);
