/* The directories that the sink writes to. No symbolic link is followed on the way to one, and one
 * below the mount point is reached underneath it. Any thread may call. */
#pragma once

#include "os/files.h"
#include "sink/layout.h"

struct places;

NEVER_NULL struct places *places_new(struct layout_paths paths);
void places_free(struct places *places);
/* Whether an absolute directory is the source or the mount point. */
bool places_is_root(const struct places *places, const char *directory);

/* Turns what a template gave into a directory for the calls below: relative if it is in the
 * source, and else absolute. */
NEVER_NULL char *places_locate(const struct places *places, const char *directory);
/* Whether a located directory would take the name of one of the mount's own two. */
bool places_is_reserved(const struct places *places, const char *directory);
/* A descriptor that can be synced. */
int places_open(const struct places *places, const char *directory);
/* The disk that it is on, or would be made on. */
int places_device(const struct places *places, const char *directory, dev_t *device);
/* As places_open, making what is missing with its parent's owner and mode. */
int places_make(struct places *places, const char *directory, uid_t spender);
/* Makes a directory's entries durable, and the way to it. */
int places_sync(struct places *places, const char *directory);

/* Resolves the links in the fixed start of an absolute template. Only links of root and of the
 * mounting user are trusted. */
int places_resolve_start(const struct places *places, char **start, struct error *error);
