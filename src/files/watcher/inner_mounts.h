/* The file systems that are mounted below the source. inotify tells nothing of their coming and
 * going, and one that stops answering holds whoever touches it. For one thread. */
#pragma once

#include <stdbool.h>

#include "base/memory.h"

struct inner_mounts;

NEVER_NULL struct inner_mounts *inner_mounts_new(int source);
void inner_mounts_free(struct inner_mounts *mounts);
/* Has POLLPRI, once, when anything is mounted or unmounted. */
int inner_mounts_fd(const struct inner_mounts *mounts);
/* Makes those that do not answer unreachable. True if one has come, gone, or begun or ceased to
 * answer since the last call. */
bool inner_mounts_check(struct inner_mounts *mounts);
