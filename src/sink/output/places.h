/* The directories that the sink writes to. No symbolic link is followed on the way to one, and one
 * below the mount point is reached underneath it. Any thread may call. */
#pragma once

#include <pthread.h>

#include "os/files.h"

/* Borrowed. Paths are absolute and hold no link. */
struct layout_paths {
    int source;
    const char *source_path, *mountpoint;
    const char *completed_name, *sink_name;
};

struct places {
    struct layout_paths paths;
    pthread_mutex_t lock, syncing;
    struct strings unsynced; /* directories in which one has been made */
};

void places_init(struct places *places, struct layout_paths paths);
void places_destroy(struct places *places);

/* Turns what a template gave into a directory for the calls below: relative if it is in the
 * source, and else absolute. */
NEVER_NULL char *places_locate(const struct places *places, const char *directory);
/* Whether a located directory would take the name of one of the mount's own two. */
bool places_is_reserved(const struct places *places, const char *directory);
/* A descriptor that can be synced. */
int places_open(const struct places *places, const char *directory);
/* The same, making what is missing with its parent's owner and mode. */
int places_make(struct places *places, const char *directory, uid_t spender);
/* Makes an open directory's entries durable, and with them every directory made so far. */
int places_sync(struct places *places, int directory);

/* Resolves the links in the fixed start of an absolute template. Only links of root and of the
 * mounting user are trusted. */
int places_resolve_start(const struct layout_paths *paths, char **start, struct error *error);
