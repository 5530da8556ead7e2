/* Paths that must not be touched, since the mount there does not answer and would hold the thread.
 * open_beneath and walk_tree give ETIMEDOUT for them. Any thread may call. */
#pragma once

#include "base/buffer.h"

/* Replaces the list. `paths` are below the directory that is open as `root`. */
void unreachable_set(int root, const struct strings *paths);
bool is_unreachable(int root, const char *path);
