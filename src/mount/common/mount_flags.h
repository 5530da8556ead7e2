/* noexec, nosuid and nodev, which must hold through the mount as they do in the source. */
#pragma once

#include "files/catalog/source_file.h"

/* Adds to FUSE's `options` the flags of the source's own file system. *granted gets ST_NOSUID and
 * ST_NODEV where the mount will go without them. */
int mount_flags_inherit(int source, struct strings *options, unsigned long *granted);

/* One mount has one set of flags, so these two deal with what is mounted below the source. */

/* Takes from `shown` the set-id bits and the device number that the file's own mount ignores. */
void mount_flags_disarm(unsigned long granted, const struct source_file *file, struct stat *shown);
bool mount_flags_forbid_exec(const struct source_file *file);
