/* Making, removing and renaming in the mirror. */
#pragma once

#include "mount/common/locate.h"

/* Locates a directory in which `name` is to be made. */
int locate_for_creating(struct vfs *vfs, struct node *parent, const char *name,
                        struct located *directory);
/* The caller's umask counts unless the directory has a default ACL. */
mode_t creation_mode(fuse_req_t request, int directory, mode_t mode);
/* Call before making a name. True if it is there, and was not on the request's first run. */
bool has_appeared(int directory, const char *name, struct file_status *status);
/* Whether it could be what this caller has just made, and so is safe to give it. */
bool is_callers_new_file(fuse_req_t request, const struct file_status *status, mode_t type);
void mirror_mknod(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode,
                  dev_t device);
void mirror_mkdir(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode);
void mirror_symlink(fuse_req_t request, const char *target, fuse_ino_t parent, const char *name);
void mirror_link(fuse_req_t request, fuse_ino_t id, fuse_ino_t parent, const char *name);
void mirror_unlink(fuse_req_t request, fuse_ino_t parent, const char *name);
void mirror_rename(fuse_req_t request, fuse_ino_t parent, const char *name, fuse_ino_t new_parent,
                   const char *new_name, unsigned flags);
