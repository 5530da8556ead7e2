/* The operations on the mirror and on the view, which is the mirror with a filter and no way in. */
#pragma once

#include "fuse/nodes.h"
#include "os/credentials.h"
#include "vfs/view/shipments.h"

/* Each lasts until credentials_resume. */
static inline int spend_as_caller(fuse_req_t request)
{
    return credentials_spend_as(fuse_req_ctx(request)->uid, fuse_req_ctx(request)->gid);
}

static inline int write_as_caller(fuse_req_t request)
{
    return credentials_write_as(fuse_req_ctx(request)->uid, fuse_req_ctx(request)->gid);
}

/* For the descriptor of a new handle. */
static inline int charge_caller(fuse_req_t request, struct charge *charge)
{
    struct allowance *descriptors = filesystem_of(request)->limits.descriptors;
    return charge_take(charge, descriptors, fuse_req_ctx(request)->uid) ? 0 : -EMFILE;
}

/* A directory that is being read. */
struct listing {
    DIR *stream; /* owns its handle's descriptor */
    off_t position;
    struct dirent *unsent; /* at `position`, and too much for the last reply */
    uint64_t device, number;
    struct charge charge;
};

/* tree_lookup.c */

/* Whether the view shows a file. `lasting` says that the kernel may cache the answer. */
bool view_shows(struct filesystem *fs, const struct source_file *file, uint64_t listing,
                bool *lasting);
/* The caller's use of a file in the view, which was found by name. */
int describe_shipment(fuse_req_t request, const struct source_file *file,
                      struct shipment *shipment);
/* What the kernel is told of a file, and for how long it may keep that. */
double describe_node(struct filesystem *fs, struct node *node, const struct source_file *file,
                     bool lasting, struct stat *status);
/* Fills in `entry` with a reference to the file's node. ENOENT if the view does not show it. */
int describe_child(struct filesystem *fs, struct node *parent, const struct source_file *file,
                   uint64_t listing, struct fuse_entry_param *entry);
/* The same by name, in a directory located with its descriptor. */
int lookup_child(struct filesystem *fs, struct node *parent, const struct located *directory,
                 const char *name, struct fuse_entry_param *entry);
/* Whether `name` is one of the mount's own two here, and so hides any in the source. */
bool is_reserved_name(const struct filesystem *fs, const struct node *parent, const char *name);
ino_t shown_inode(const struct filesystem *fs, uint64_t device, uint64_t inode,
                  bool view_directory);
void reply_entry(fuse_req_t request, int result, const struct fuse_entry_param *entry);
void tree_lookup(fuse_req_t request, fuse_ino_t parent, const char *name);

/* tree_names.c */

/* Locates a directory in which `name` is to be made. */
int locate_for_creating(struct filesystem *fs, struct node *parent, const char *name,
                        struct located *directory);
/* The caller's umask counts unless the directory has a default ACL. */
mode_t creation_mode(fuse_req_t request, int directory, mode_t mode);
void tree_mknod(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode, dev_t device);
void tree_mkdir(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode);
void tree_symlink(fuse_req_t request, const char *target, fuse_ino_t parent, const char *name);
void tree_link(fuse_req_t request, fuse_ino_t id, fuse_ino_t parent, const char *name);
void tree_unlink(fuse_req_t request, fuse_ino_t parent, const char *name);
void tree_rmdir(fuse_req_t request, fuse_ino_t parent, const char *name);
void tree_rename(fuse_req_t request, fuse_ino_t parent, const char *name, fuse_ino_t new_parent,
                 const char *new_name, unsigned flags);

/* tree_metadata.c */

/* The times of a setattr, as utimensat takes them. */
void requested_times(const struct stat *wanted, int changes, struct timespec times[2]);
void note_truncation(struct filesystem *fs, struct source_file *file);
void tree_getattr(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info);
void tree_setattr(fuse_req_t request, fuse_ino_t id, struct stat *wanted, int changes,
                  struct fuse_file_info *info);
void tree_readlink(fuse_req_t request, fuse_ino_t id);
void tree_statfs(fuse_req_t request, fuse_ino_t id);

/* tree_xattrs.c */

#define COMPLETION_PREFIX "user.completion."
void tree_getxattr(fuse_req_t request, fuse_ino_t id, const char *name, size_t size);
void tree_listxattr(fuse_req_t request, fuse_ino_t id, size_t size);
void tree_setxattr(fuse_req_t request, fuse_ino_t id, const char *name, const char *value,
                   size_t size, int flags);
void tree_removexattr(fuse_req_t request, fuse_ino_t id, const char *name);

/* tree_open.c */

/* Someone's lease can hold an open up for 45 s. EAGAIN if too many of the caller's are waiting. */
int reopen_for_caller(fuse_req_t request, int file, int flags);
void tree_open(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info);
void tree_create(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode,
                 struct fuse_file_info *info);
void tree_flush(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info);
/* For directories too. */
void tree_release(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info);
void tree_close_handle(struct filesystem *fs, struct handle *handle);
void handle_free(struct handle *handle);

/* tree_io.c */

void tree_read(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
               struct fuse_file_info *info);
void tree_write(fuse_req_t request, fuse_ino_t id, const char *bytes, size_t size, off_t offset,
                struct fuse_file_info *info);
/* For directories too. */
void tree_fsync(fuse_req_t request, fuse_ino_t id, int data_only, struct fuse_file_info *info);
void tree_fallocate(fuse_req_t request, fuse_ino_t id, int mode, off_t offset, off_t length,
                    struct fuse_file_info *info);
void tree_lseek(fuse_req_t request, fuse_ino_t id, off_t offset, int whence,
                struct fuse_file_info *info);
/* Into the sink too. */
void tree_copy_file_range(fuse_req_t request, fuse_ino_t from_id, off_t from_offset,
                          struct fuse_file_info *from, fuse_ino_t to_id, off_t to_offset,
                          struct fuse_file_info *to, size_t size, int flags);

/* tree_listing.c */
/* Those who look up many files get attributes with their listings. */
void listing_note_lookup(fuse_req_t request);

void tree_opendir(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info);
void tree_readdir(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
                  struct fuse_file_info *info);
void tree_readdirplus(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
                      struct fuse_file_info *info);
