/* The directories that the sink writes to. No symbolic link is followed on the way to one, and one
 * below the mount point is reached underneath it. Any thread may call. */
#pragma once

#include "events/bus.h"
#include "os/files.h"
#include "sink/layout.h"
#include "util/list.h"

struct places;

NEVER_NULL struct places *places_new(struct layout_paths paths);
/* The same for directories that are not the sink's, and that places_prune is to leave. */
NEVER_NULL struct places *places_new_unmarked(struct layout_paths paths);
/* The same as places_new, publishing EVENT_DIRECTORY_MADE. */
NEVER_NULL struct places *places_new_announced(struct layout_paths paths, struct bus *bus);
void places_free(struct places *places);
/* Whether an absolute directory is the source or the mount point. */
bool places_is_root(const struct places *places, const char *directory);

/* Turns what a template gave into a directory for the calls below: relative if it is in the
 * source, and else absolute. */
NEVER_NULL char *places_locate(const struct places *places, const char *directory);
/* A located path as programs know it: through the mount, if it is in the source. */
NEVER_NULL char *places_absolute(const struct places *places, const char *path);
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
/* Only the way. */
int places_sync_way(struct places *places, const char *directory);

/* Removes a directory of the source and its parents, as far as they are empty, were made by
 * places_make, and are not pinned. */
void places_prune(struct places *places, const char *directory);

struct place_pin {
    struct list_link link;
    struct places *places;
    const char *directory;
};

void places_pin(struct place_pin *pin);
void places_unpin(struct place_pin *pin);
/* Keeps a directory that is about to get a file from being pruned, to the end of the scope. */
#define PIN_PLACE(owner, path)                                                                     \
    __attribute__((cleanup(places_unpin))) struct place_pin pin = {.places = (owner),              \
                                                                   .directory = (path)};           \
    places_pin(&pin)

/* Resolves the links in the fixed start of an absolute template. Only links of root and of the
 * mounting user are trusted. */
int places_resolve_start(const struct places *places, char **start, struct error *error);
