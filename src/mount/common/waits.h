/* Parks a request until it can see what the sink and the watcher have been told before it. */
#pragma once

#include "mount/common/vfs.h"

/* A script that has just closed a sink file finds its final name, and no temporary one. With no
 * `name`, for every file of the directory. May park. */
int await_final_names(struct vfs *vfs, const char *directory, const char *name);
/* For a file that has been found: an open output has what was written to the sink before. May park.
 */
int await_records(struct vfs *vfs, const struct source_file *file);
/* Until the index knows what has happened so far, the sink's closes in a directory included. May
 * park. */
int await_index(struct vfs *vfs, const char *directory);
/* Adds the names of those who are owed a completed file. May park. */
int list_owed(struct vfs *vfs, const struct source_file *file, struct strings *consumers);
