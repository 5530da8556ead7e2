#include "vfs/dispatch.h"

#include "fuse/handshake.h"
#include "vfs/common/locks.h"
#include "vfs/mirror/mirror.h"
#include "vfs/sink/operations.h"

#define UNWRAP(...) __VA_ARGS__

/* Defines on_NAME, for an operation whose first argument is the node it acts on. */
#define FORWARD(name, in_tree, parameters, arguments)                                              \
    static void on_##name(fuse_req_t request, fuse_ino_t id, UNWRAP parameters)                    \
    {                                                                                              \
        (is_sink_id(id) ? sink_operations.name : (in_tree))(request, id, UNWRAP arguments);        \
    }

typedef struct fuse_file_info *info_t;

FORWARD(lookup, tree_lookup, (const char *name), (name))
FORWARD(getattr, tree_getattr, (info_t info), (info))
FORWARD(setattr, tree_setattr, (struct stat * wanted, int changes, info_t info),
        (wanted, changes, info))
FORWARD(mknod, tree_mknod, (const char *name, mode_t mode, dev_t device), (name, mode, device))
FORWARD(mkdir, tree_mkdir, (const char *name, mode_t mode), (name, mode))
FORWARD(unlink, tree_unlink, (const char *name), (name))
FORWARD(rmdir, tree_rmdir, (const char *name), (name))
FORWARD(open, tree_open, (info_t info), (info))
FORWARD(create, tree_create, (const char *name, mode_t mode, info_t info), (name, mode, info))
FORWARD(read, tree_read, (size_t size, off_t offset, info_t info), (size, offset, info))
FORWARD(write, tree_write, (const char *bytes, size_t size, off_t offset, info_t info),
        (bytes, size, offset, info))
FORWARD(flush, tree_flush, (info_t info), (info))
FORWARD(release, tree_release, (info_t info), (info))
FORWARD(fsync, tree_fsync, (int data_only, info_t info), (data_only, info))
FORWARD(opendir, tree_opendir, (info_t info), (info))
FORWARD(readdir, tree_readdir, (size_t size, off_t offset, info_t info), (size, offset, info))
FORWARD(readdirplus, tree_readdirplus, (size_t size, off_t offset, info_t info),
        (size, offset, info))
FORWARD(releasedir, tree_release, (info_t info), (info))
FORWARD(fsyncdir, tree_fsync, (int data_only, info_t info), (data_only, info))
FORWARD(getxattr, tree_getxattr, (const char *name, size_t size), (name, size))
FORWARD(listxattr, tree_listxattr, (size_t size), (size))
FORWARD(setxattr, tree_setxattr, (const char *name, const char *value, size_t size, int flags),
        (name, value, size, flags))
FORWARD(removexattr, tree_removexattr, (const char *name), (name))

static void on_forget(fuse_req_t request, fuse_ino_t id, uint64_t references)
{
    forget_id(filesystem_of(request), id, references);
    fuse_reply_none(request);
}

static void on_forget_multi(fuse_req_t request, size_t count, struct fuse_forget_data *forgotten)
{
    for (size_t i = 0; i < count; i++)
        forget_id(filesystem_of(request), forgotten[i].ino, forgotten[i].nlookup);
    fuse_reply_none(request);
}

static void on_symlink(fuse_req_t request, const char *target, fuse_ino_t parent, const char *name)
{
    if (is_sink_id(parent))
        reply_result(request, -EPERM);
    else
        tree_symlink(request, target, parent, name);
}

static void on_link(fuse_req_t request, fuse_ino_t id, fuse_ino_t parent, const char *name)
{
    if (is_sink_id(id) || is_sink_id(parent))
        reply_result(request, is_sink_id(id) && is_sink_id(parent) ? -EPERM : -EXDEV);
    else
        tree_link(request, id, parent, name);
}

static void on_rename(fuse_req_t request, fuse_ino_t parent, const char *name,
                      fuse_ino_t new_parent, const char *new_name, unsigned flags)
{
    /* So that mv copies. */
    if (is_sink_id(parent) != is_sink_id(new_parent))
        reply_result(request, -EXDEV);
    else
        (is_sink_id(parent) ? sink_operations.rename : tree_rename)(request, parent, name,
                                                                    new_parent, new_name, flags);
}

static void on_fallocate(fuse_req_t request, fuse_ino_t id, int mode, off_t offset, off_t length,
                         info_t info)
{
    if (is_sink_id(id))
        reply_result(request, -EOPNOTSUPP);
    else
        tree_fallocate(request, id, mode, offset, length, info);
}

static void on_lseek(fuse_req_t request, fuse_ino_t id, off_t offset, int whence, info_t info)
{
    if (is_sink_id(id))
        reply_result(request, -EINVAL);
    else
        tree_lseek(request, id, offset, whence, info);
}

const struct fuse_lowlevel_ops filesystem_operations = {
    .init = features_negotiate,
    .lookup = on_lookup,
    .forget = on_forget,
    .forget_multi = on_forget_multi,
    .getattr = on_getattr,
    .setattr = on_setattr,
    .readlink = tree_readlink,
    .mknod = on_mknod,
    .mkdir = on_mkdir,
    .unlink = on_unlink,
    .rmdir = on_rmdir,
    .symlink = on_symlink,
    .rename = on_rename,
    .link = on_link,
    .open = on_open,
    .create = on_create,
    .read = on_read,
    .write = on_write,
    .flush = on_flush,
    .release = on_release,
    .fsync = on_fsync,
    .opendir = on_opendir,
    .readdir = on_readdir,
    .readdirplus = on_readdirplus,
    .releasedir = on_releasedir,
    .fsyncdir = on_fsyncdir,
    .statfs = tree_statfs,
    .getxattr = on_getxattr,
    .listxattr = on_listxattr,
    .setxattr = on_setxattr,
    .removexattr = on_removexattr,
    .getlk = locks_test,
    .setlk = locks_set,
    .flock = locks_flock,
    .fallocate = on_fallocate,
    .copy_file_range = tree_copy_file_range,
    .lseek = on_lseek,
};
