/* Remembers where a disk was mounted on the way to a directory that takes files. While that disk is
 * away, files would go to its bare mount point, and be hidden when it is back. Any thread may call.
 */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* Before any thread starts; until then nothing is remembered. A command only reads its mount's
 * notes, since it may see other mounts than the server does. */
void known_disks_set_state_folder(const char *path, bool is_own);
/* For an absolute path, which need not exist. ENOMEDIUM if such a disk is away. */
int known_disks_check(const char *directory, struct error *error);
