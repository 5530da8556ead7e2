#include "mount/dispatch.h"

#include "mount/common/locks.h"
#include "mount/common/lookup.h"
#include "mount/common/status.h"
#include "mount/fuse/handshake.h"
#include "mount/inotify/fake_rename.h"
#include "mount/sink/operations.h"

typedef struct fuse_file_info *info_t;

/* What a request needs before it is served. */
enum needs { CLOSES = 1, A_FILE = 2, A_DIRECTORY = 4, A_SLOW_TURN = 8 };

/* What a request can see of closes, whatever it asks. Some wait for more by themselves. */
static enum closes closes_seen_from(const struct node *node)
{
    /* Sink files share their outputs, and a view's strategies may look at any file. */
    if (node_area(node) == AREA_SINK)
        return CLOSES_IN_SINK;
    return node_area(node) == AREA_MIRROR ? CLOSES_OF_FILE : CLOSES_IN_SOURCE;
}

static bool has_handle(const struct vfs *vfs, const struct node *node,
                       const struct fuse_file_info *info, unsigned needs)
{
    /* The sink's directories have none. */
    if (!(needs & (A_FILE | A_DIRECTORY)) ||
        (needs & A_DIRECTORY && node_area(node) == AREA_SINK) || !info)
        return true;
    const struct handle *handle = handles_find(vfs->handles, info->fh, node_id(node));
    return handle && needs & (handle->slot->kind == HANDLE_DIRECTORY ? A_DIRECTORY : A_FILE);
}

static int prepare(const struct vfs *vfs, const struct node *node, info_t info, unsigned needs)
{
    if (!node)
        return -ESTALE;
    if (!has_handle(vfs, node, info, needs))
        return -EBADF;
    if (needs & CLOSES && request_await_closes(closes_seen_from(node), node) == PARKED)
        return PARKED;
    return needs & A_SLOW_TURN ? request_await_slow_turn() : 0;
}

/* The area that is to serve the request. NULL if it has been refused or parked. */
static const struct area *admit(fuse_req_t request, fuse_ino_t id, info_t info, unsigned needs)
{
    const struct vfs *vfs = vfs_of(request);
    const struct node *node = nodes_find(vfs->nodes, id);
    int result = prepare(vfs, node, info, needs);
    if (result == 0)
        return area_of(vfs, node);
    reply_result(request, result);
    return NULL;
}

#define SERVE(area, name, ...)                                                                     \
    ((area)->operations->name ? (area)->operations->name(request, __VA_ARGS__)                     \
                              : reply_result(request, (area)->refusal))
#define UNWRAP(...) __VA_ARGS__

/* Defines on_NAME, for an operation whose first argument is the node it acts on. */
#define FORWARD(name, handle, needs, parameters, arguments)                                        \
    static void on_##name(fuse_req_t request, fuse_ino_t id, UNWRAP parameters)                    \
    {                                                                                              \
        const struct area *area = admit(request, id, handle, needs);                               \
        if (area)                                                                                  \
            SERVE(area, name, id, UNWRAP arguments);                                               \
    }

FORWARD(setattr, info, A_FILE | A_DIRECTORY | CLOSES,
        (struct stat * wanted, int changes, info_t info), (wanted, changes, info))
FORWARD(mknod, NULL, CLOSES, (const char *name, mode_t mode, dev_t device), (name, mode, device))
FORWARD(mkdir, NULL, CLOSES, (const char *name, mode_t mode), (name, mode))
FORWARD(unlink, NULL, CLOSES, (const char *name), (name))
FORWARD(rmdir, NULL, CLOSES, (const char *name), (name))
FORWARD(open, NULL, CLOSES, (info_t info), (info))
FORWARD(create, NULL, CLOSES, (const char *name, mode_t mode, info_t info), (name, mode, info))
FORWARD(read, info, A_FILE, (size_t size, off_t offset, info_t info), (size, offset, info))
FORWARD(write, info, A_FILE, (const char *bytes, size_t size, off_t offset, info_t info),
        (bytes, size, offset, info))
FORWARD(flush, info, A_FILE, (info_t info), (info))
FORWARD(release, info, A_FILE, (info_t info), (info))
FORWARD(fsync, info, A_FILE | CLOSES | A_SLOW_TURN, (int data_only, info_t info), (data_only, info))
FORWARD(opendir, NULL, CLOSES, (info_t info), (info))
FORWARD(readdir, info, A_DIRECTORY | CLOSES, (size_t size, off_t offset, info_t info),
        (size, offset, info))
FORWARD(readdirplus, info, A_DIRECTORY | CLOSES, (size_t size, off_t offset, info_t info),
        (size, offset, info))
FORWARD(releasedir, info, A_DIRECTORY, (info_t info), (info))
FORWARD(fsyncdir, info, A_DIRECTORY | CLOSES | A_SLOW_TURN, (int data_only, info_t info),
        (data_only, info))
FORWARD(getxattr, NULL, CLOSES, (const char *name, size_t size), (name, size))
FORWARD(listxattr, NULL, CLOSES, (size_t size), (size))
FORWARD(setxattr, NULL, CLOSES, (const char *name, const char *value, size_t size, int flags),
        (name, value, size, flags))
FORWARD(removexattr, NULL, CLOSES, (const char *name), (name))
FORWARD(fallocate, info, A_FILE | CLOSES | A_SLOW_TURN,
        (int mode, off_t offset, off_t length, info_t info), (mode, offset, length, info))
FORWARD(lseek, info, A_FILE | CLOSES, (off_t offset, int whence, info_t info),
        (offset, whence, info))

static void on_lookup(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    if (fake_rename_look_up(vfs_of(request)->fake_rename, request, parent, name))
        return;
    const struct area *area = admit(request, parent, NULL, CLOSES);
    if (area)
        SERVE(area, lookup, parent, name);
}

static void on_getattr(fuse_req_t request, fuse_ino_t id, info_t info)
{
    if (fake_rename_getattr(vfs_of(request)->fake_rename, request, id))
        return;
    const struct area *area = admit(request, id, info, A_FILE | A_DIRECTORY | CLOSES);
    if (area)
        SERVE(area, getattr, id, info);
}

static void on_forget(fuse_req_t request, fuse_ino_t id, uint64_t references)
{
    forget_id(vfs_of(request), id, references);
    fuse_reply_none(request);
}

static void on_forget_multi(fuse_req_t request, size_t count, struct fuse_forget_data *forgotten)
{
    for (size_t i = 0; i < count; i++)
        forget_id(vfs_of(request), forgotten[i].ino, forgotten[i].nlookup);
    fuse_reply_none(request);
}

static void on_readlink(fuse_req_t request, fuse_ino_t id)
{
    const struct area *area = admit(request, id, NULL, 0);
    if (area)
        SERVE(area, readlink, id);
}

static void on_statfs(fuse_req_t request, fuse_ino_t id)
{
    if (admit(request, id, NULL, 0))
        source_statfs(request, id);
}

static void on_symlink(fuse_req_t request, const char *target, fuse_ino_t parent, const char *name)
{
    const struct area *area = admit(request, parent, NULL, CLOSES);
    if (area)
        SERVE(area, symlink, target, parent, name);
}

/* The same as admit, for `id` and a second node. EXDEV between the sink and the rest, so that mv
 * copies. */
static const struct area *admit_pair(fuse_req_t request, fuse_ino_t id, fuse_ino_t other)
{
    const struct area *sink = vfs_of(request)->areas.items[AREA_SINK];
    const struct area *area = admit(request, id, NULL, CLOSES);
    const struct area *other_area = area ? admit(request, other, NULL, CLOSES) : NULL;
    if (!other_area)
        return NULL;
    if ((area == sink) == (other_area == sink))
        return area;
    reply_result(request, -EXDEV);
    return NULL;
}

static void on_link(fuse_req_t request, fuse_ino_t id, fuse_ino_t parent, const char *name)
{
    const struct area *area = admit_pair(request, parent, id);
    if (area)
        SERVE(area, link, id, parent, name);
}

static bool is_in(fuse_req_t request, fuse_ino_t id, unsigned area)
{
    const struct node *node = nodes_find(vfs_of(request)->nodes, id);
    return node && node_area(node) == area;
}

static void on_rename(fuse_req_t request, fuse_ino_t parent, const char *name,
                      fuse_ino_t new_parent, const char *new_name, unsigned flags)
{
    if (fake_rename_answer(vfs_of(request)->fake_rename, request, parent, new_parent))
        return;
    if (is_in(request, parent, AREA_SINK) && is_in(request, new_parent, AREA_MIRROR)) {
        if (admit(request, parent, NULL, CLOSES))
            sink_rename_out(request, parent, name, new_parent, new_name, flags);
        return;
    }
    const struct area *area = admit_pair(request, parent, new_parent);
    if (area)
        SERVE(area, rename, parent, name, new_parent, new_name, flags);
}

static void on_copy_file_range(fuse_req_t request, fuse_ino_t from_id, off_t from_offset,
                               info_t from, fuse_ino_t to_id, off_t to_offset, info_t to,
                               size_t size, int flags)
{
    const struct area *area = admit(request, from_id, from, A_FILE);
    if (!area || !admit(request, to_id, to, A_FILE | CLOSES | A_SLOW_TURN))
        return;
    if (area->operations->copy_file_range)
        area->operations->copy_file_range(request, from_id, from_offset, from, to_id, to_offset, to,
                                          size, flags);
    else
        reply_result(request, -EOPNOTSUPP); /* the kernel then reads and writes */
}

static void on_getlk(fuse_req_t request, fuse_ino_t id, info_t info, struct flock *lock)
{
    if (admit(request, id, info, A_FILE | CLOSES))
        locks_test(request, id, info, lock);
}

static void on_setlk(fuse_req_t request, fuse_ino_t id, info_t info, struct flock *lock, int waits)
{
    if (admit(request, id, info, A_FILE | CLOSES))
        locks_set(request, id, info, lock, waits);
}

static void on_flock(fuse_req_t request, fuse_ino_t id, info_t info, int operation)
{
    if (admit(request, id, info, A_FILE | CLOSES))
        locks_flock(request, id, info, operation);
}

const struct fuse_lowlevel_ops dispatch_operations = {
    .init = handshake_negotiate,
    .lookup = on_lookup,
    .forget = on_forget,
    .forget_multi = on_forget_multi,
    .getattr = on_getattr,
    .setattr = on_setattr,
    .readlink = on_readlink,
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
    .statfs = on_statfs,
    .getxattr = on_getxattr,
    .listxattr = on_listxattr,
    .setxattr = on_setxattr,
    .removexattr = on_removexattr,
    .getlk = on_getlk,
    .setlk = on_setlk,
    .flock = on_flock,
    .fallocate = on_fallocate,
    .copy_file_range = on_copy_file_range,
    .lseek = on_lseek,
};
