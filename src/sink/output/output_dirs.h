/* The directories that the sink writes to. No symbolic link is followed on the way to one, and one
 * below the mount point is reached underneath it. Any thread may call. */
#pragma once

#include "base/bus.h"
#include "base/list.h"
#include "base/os/files.h"
#include "base/os/rights.h"
#include "sink/layout.h"
#include "state/sink_rows.h"

struct output_dirs;

NEVER_NULL struct output_dirs *output_dirs_new(struct layout_paths paths);
/* The same for directories that are not the sink's, and that output_dirs_prune is to leave. */
NEVER_NULL struct output_dirs *output_dirs_new_unmarked(struct layout_paths paths);
/* The same as output_dirs_new, publishing EVENT_DIRECTORY_MADE. */
NEVER_NULL struct output_dirs *output_dirs_new_announced(struct layout_paths paths,
                                                         struct bus *bus);
void output_dirs_free(struct output_dirs *dirs);
NEVER_NULL const struct layout_paths *output_dirs_paths(const struct output_dirs *dirs);
/* Whether an absolute directory is the source or the mount point. */
bool output_dirs_is_root(const struct output_dirs *dirs, const char *directory);

/* Turns what a template gave into a directory for the calls below: relative if it is in the
 * source, and else absolute. */
NEVER_NULL char *output_dirs_locate(const struct output_dirs *dirs, const char *directory);
/* A located path as programs know it: through the mount, if it is in the source. */
NEVER_NULL char *output_dirs_absolute(const struct output_dirs *dirs, const char *path);
/* Whether a located directory would take the name of one of the mount's own two. */
bool output_dirs_is_reserved(const struct output_dirs *dirs, const char *directory);
/* A descriptor that can be synced. */
int output_dirs_open(const struct output_dirs *dirs, const char *directory);
/* The disk that it is on, or would be made on. */
int output_dirs_device(const struct output_dirs *dirs, const char *directory, dev_t *device);
/* As output_dirs_open, making what is missing with its parent's owner and mode. */
int output_dirs_make(struct output_dirs *dirs, const char *directory, uid_t spender);
/* The same for a file that comes from `way`; see rights_make_closed. */
int output_dirs_make_for(struct output_dirs *dirs, const char *directory, uid_t spender,
                         const struct way *way);

/* Directories that only these may list; see route/privacy.h. Paths are as a template gives them. */
struct closed_dirs {
    struct closed_dir {
        char *path;
        struct owner rights; /* with the mode's bits for the group and others */
    } * items;
    size_t count, capacity;
};

/* Makes or closes those that are on the way to `path`. One that the sink did not make is left
 * as it is, and if it is more open, the next below it is closed instead. `closed` may be NULL. */
int output_dirs_close(struct output_dirs *dirs, const struct closed_dirs *closed, const char *path,
                      uid_t spender);
/* Makes a located directory, in which the values of `file` are about to give a `name`, which may be
 * NULL. If it is the sink's, those who may not read that file can no longer list it. */
int output_dirs_hide_name(struct output_dirs *dirs, const char *directory, const char *name,
                          struct owner file, uid_t spender);
/* The same for each name of what a template gave, after the first `plain_levels`. */
int output_dirs_hide_values(struct output_dirs *dirs, const char *path, size_t plain_levels,
                            struct owner file, uid_t spender);
/* A directory of the sink's with this name, or with a dot and this at the end of its name, is
 * always made with those rights: whoever asks first, and also by a recovery. */
NEVER_NULL char *private_dir_name(struct owner rights);

/* Makes a directory's entries durable, and the way to it. */
int output_dirs_sync(struct output_dirs *dirs, const char *directory);
/* Only the way. */
int output_dirs_sync_way(struct output_dirs *dirs, const char *directory);

/* Removes a directory of the source and its parents, as far as they are empty, were made by
 * output_dirs_make, and are not pinned. */
void output_dirs_prune(struct output_dirs *dirs, const char *directory);

struct output_dir_pin {
    struct list_link link;
    struct output_dirs *dirs;
    const char *directory;
};

void output_dirs_pin(struct output_dir_pin *pin);
void output_dirs_unpin(struct output_dir_pin *pin);
/* Keeps a directory that is about to get a file from being pruned, to the end of the scope. */
#define PIN_OUTPUT_DIR(owner, path)                                                                \
    __attribute__((cleanup(output_dirs_unpin))) struct output_dir_pin pin = {.dirs = (owner),      \
                                                                             .directory = (path)}; \
    output_dirs_pin(&pin)

/* Resolves the links in the fixed start of an absolute template. Only links of root and of the
 * mounting user are trusted. */
int output_dirs_resolve_start(const struct output_dirs *dirs, char **start, struct error *error);
