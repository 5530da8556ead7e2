/* Remembers where a disk was mounted on the way to a directory that takes files. While that disk is
 * away, files would go to its bare mount point, and be hidden when it is back. Any thread may call.
 */
#pragma once

#include "base/error.h"

/* Before any thread starts. Borrows the path. Until then nothing is remembered. */
void known_disks_set_state_folder(const char *path);
/* For an absolute path, which need not exist. ENOMEDIUM if such a disk is away. */
int known_disks_check(const char *directory, struct error *error);
