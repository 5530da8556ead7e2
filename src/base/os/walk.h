/* Visits a tree one directory at a time, with one descriptor, following no link. */
#pragma once

#include "base/os/files.h"

struct walker {
    /* Optional; whether to visit a directory. Asked as it is found, and for the first. */
    bool (*enters)(const char *path, void *context);
    /* Optional; before the directory is listed. */
    void (*directory)(const char *path, int fd, void *context);
    /* For each regular file. False ends the walk with ECANCELED. */
    bool (*file)(const char *path, int directory, const struct file_status *status, void *context);
    /* Optional; for an entry or a directory that cannot be looked at, also if it is forbidden. */
    void (*failed)(const char *path, int error, void *context);
    void *context;
};

/* Walks `path` below `root`. Skips journals, and what vanishes or is forbidden; after any other
 * failure it goes on, and returns that failure at the end. */
int walk_tree(int root, const char *path, const struct walker *walker);
