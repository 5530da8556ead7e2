/* Opening and closing the source's files. */
#pragma once

#include "mount/common/locate.h"

/* O_APPEND is left to each write, because fcntl can change it and mmap must not obey it. */
int source_flags(int flags);
/* Someone's lease can hold an open up for 45 s, for which it is parked. EAGAIN if too many of the
 * caller's are waiting. */
int reopen_for_caller(fuse_req_t request, int file, int flags);
/* For a new handle. May park, since a close that is under way may make room. */
int charge_for_handle(fuse_req_t request, struct allowance *allowance, struct charge *charge);
/* Returns a descriptor. `flags` are the caller's. May park. */
int open_located(fuse_req_t request, const struct located *located, int flags);
/* Takes over `charge`, and the descriptor in `slot`, whose node and user are filled in here. The
 * handle's id goes into `info`. */
struct handle *add_handle(fuse_req_t request, const struct node *node, struct handle_slot *slot,
                          struct charge *charge, struct fuse_file_info *info);
/* Lets go of what a handle of any kind holds. */
void handle_dispose(struct handle *handle);
/* Takes a handle of any kind from its node, and drops its locks. */
void detach_handle(struct vfs *vfs, struct handle *handle);
void close_file(struct vfs *vfs, struct handle *handle);
/* For a file that has been given a handle: the id for passthrough, or 0. Adjusts `info` to it. */
int choose_backing(fuse_req_t request, struct fuse_file_info *info);
/* For a file that has been given a handle. */
void reply_opened(fuse_req_t request, const struct source_file *file, struct fuse_file_info *info);
typedef int node_opener(fuse_req_t request, struct node *node, struct located *located,
                        struct fuse_file_info *info);
/* Answers an open. `open_node` locates the file and gives it a handle. */
void serve_open(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info,
                node_opener *open_node);
void source_flush(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info);
void source_release(fuse_req_t request, fuse_ino_t id UNUSED, struct fuse_file_info *info);
