/* The settlefs mounts of this mount namespace. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/buffer.h"
#include "base/error.h"

enum mount_condition { MOUNT_ABSENT, MOUNT_ALIVE, MOUNT_DEAD };

/* Whether settlefs is the topmost mount at the absolute `path`, and its daemon still answers. */
enum mount_condition mount_condition(const char *path);
/* The settlefs mount that holds the absolute `path`, and whose it is. Does not touch the mount.
 * *mountpoint starts as NULL. */
int mount_find(const char *path, char **mountpoint, uid_t *user, gid_t *group);
/* The same place as the absolute `path`, in the mount whose source holds it. ENOENT if there is
 * none, and ENOTUNIQ if there are several. */
int mount_find_by_source(const char *path, char **mounted);
/* The MS_ flags of the settlefs mount at the absolute `path`. */
int mount_get_flags(const char *path, unsigned long *flags);
int mount_set_flags(const char *path, unsigned long flags, struct error *error);
/* `flags`, as changed by those `options` that are words of mount(8). */
unsigned long mount_flags_of(const struct strings *options, unsigned long flags);
/* The device number of the file system at `path`; 0 if that is not known. */
uint64_t mount_number(const char *path);
/* The mount points of `user`'s settlefs mounts, or for root of everyone's, each mount once. */
int mounts_list(uid_t user, struct strings *mountpoints);
/* Detaches a mount, as root or as the user who made it. */
int mount_detach(const char *path, struct error *error);
