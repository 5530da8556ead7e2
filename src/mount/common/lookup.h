/* Finding names in the source, and what the kernel is told about them. */
#pragma once

#include "mount/common/locate.h"

/* EIO for a file whose strategy crashes. */
int judge_file(struct vfs *vfs, const struct source_file *file, uint64_t listing,
               struct judgement *judgement);
/* ENOENT unless the area of `node` shows a file, or EIO if that cannot be judged. `lasting` says
 * that the kernel may cache the answer. */
int check_shown(struct vfs *vfs, const struct node *node, const struct source_file *file,
                uint64_t listing, bool *lasting);
ino_t shown_inode(const struct vfs *vfs, const struct area *area, uint64_t device, uint64_t inode,
                  bool is_directory);
/* What the kernel is told of a file, and for how long it may keep that. */
double describe_node(struct vfs *vfs, struct node *node, const struct source_file *file,
                     bool lasting, struct stat *status);
/* Fills in `entry`, which counts as a lookup. ENOENT if the file is not shown. */
int describe_child(struct vfs *vfs, struct node *parent, const struct source_file *file,
                   uint64_t listing, struct fuse_entry_param *entry);
/* The name of an area, or of the journals: the source has no file there that anyone may see. */
bool is_reserved_name(const struct vfs *vfs, const struct node *parent, const char *name);
/* Takes back lookups of a node in any area. */
void forget_id(struct vfs *vfs, fuse_ino_t id, uint64_t lookups);
void reply_entry(fuse_req_t request, int result, const struct fuse_entry_param *entry);
/* Attributes save a request for each file, but triple the cost for those who want names alone. The
 * kernel's own guess misses programs that read a whole directory first, as du and rclone do. */
bool wants_attributes(fuse_req_t request);
void source_lookup(fuse_req_t request, fuse_ino_t parent, const char *name);
/* After a lookup that counts. A program may now be watching the directory, so the watcher must. */
void note_directory_lookup(struct vfs *vfs, const struct node *node, const char *path);
