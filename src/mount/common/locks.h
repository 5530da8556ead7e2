/* File locks, taken on the source's own files so that programs underneath the mount meet them. */
#pragma once

#include "mount/common/vfs.h"

void locks_claim_descriptors(void);
/* With the holders of the last server, which are charged to `descriptors`. */
struct locks *locks_new(struct allowance *descriptors);
void locks_free(struct locks *locks);

void locks_test(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info, struct flock *lock);
void locks_set(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info, struct flock *lock,
               int waits);
void locks_flock(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info, int operation);

/* Closing any descriptor of a file drops its process's record locks. */
void locks_drop_owner(struct locks *locks, const struct handle *handle, uint64_t owner);
/* The last close drops those that belong to the open file itself. */
void locks_drop_handle(struct locks *locks, const struct handle *handle);
