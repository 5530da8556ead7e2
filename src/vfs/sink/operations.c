/* Names in the sink, opening and closing them, and the area's table. */
#include "vfs/sink/operations.h"

#include "vfs/sink/private.h"

#include "sink/namespace/entry.h"
#include "vfs/common/lookup.h"
#include "vfs/common/open.h"
#include "vfs/common/status.h"
#include "vfs/sink/journaling.h"

/* Takes over a reference, as a lookup. A file's name is seldom cached, since it goes away by
 * itself. */
static struct fuse_entry_param describe(struct vfs *vfs, struct entry *entry, pid_t looker)
{
    struct stat status = sink_status_of(entry);
    bool lasts = S_ISDIR(status.st_mode) ||
                 entry_name_lasts(entry, (int64_t)(CACHE_SECONDS * (double)SECOND));
    uint64_t number = status.st_ino & ~SINK_INODE_BITS;
    /* So that the next appender can have a journal too. */
    const struct node *node = entry_has_journals(entry)
                                  ? nodes_look_up_entry_for(vfs->nodes, number, entry, looker)
                                  : nodes_look_up_entry(vfs->nodes, number, entry);
    return (struct fuse_entry_param){.ino = node_id(node),
                                     .attr = status,
                                     .attr_timeout = CACHE_SECONDS,
                                     .entry_timeout = lasts ? CACHE_SECONDS : 0};
}

static void describe_root(struct vfs *vfs, const struct area *area UNUSED,
                          const struct source_file *source UNUSED, bool counts,
                          struct fuse_entry_param *entry)
{
    struct entry *root = sink_root(vfs->sink);
    if (counts)
        entry_hold(root);
    *entry =
        counts ? describe(vfs, root, 0) : (struct fuse_entry_param){.attr = sink_status_of(root)};
}

static void forget(void *entry, uint64_t lookups)
{
    entry_release(entry, lookups);
}

static void reply_found(fuse_req_t request, int result, struct entry *entry)
{
    struct fuse_entry_param description =
        result < 0 ? (struct fuse_entry_param){0}
                   : describe(vfs_of(request), entry, fuse_req_ctx(request)->pid);
    reply_entry(request, result, &description);
}

static void on_lookup(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    struct entry *entry = NULL;
    int result = entry_lookup(sink_entry_of(request, parent), name, &entry);
    reply_found(request, result, entry);
}

static void on_getattr(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info UNUSED)
{
    struct stat status = sink_status_of(sink_entry_of(request, id));
    /* Or tar would find that the file has shrunk. */
    bool is_empty = entry_reads_as_empty_to(sink_entry_of(request, id), fuse_req_ctx(request)->pid);
    if (is_empty)
        status.st_size = status.st_blocks = 0;
    reply_attributes(request, &status, is_empty ? 0 : CACHE_SECONDS);
}

static void on_setattr(fuse_req_t request, fuse_ino_t id, struct stat *wanted, int changes,
                       struct fuse_file_info *info)
{
    struct entry *entry = sink_entry_of(request, id);
    if (await_journals(request, entry, false) == PARKED) {
        reply_result(request, PARKED);
        return;
    }
    struct stat status = entry_stat(entry);
    struct timespec times[2];
    requested_times(wanted, changes, times);
    const struct owner owner = {
        (changes & FUSE_SET_ATTR_UID ? wanted : &status)->st_uid,
        (changes & FUSE_SET_ATTR_GID ? wanted : &status)->st_gid,
        (changes & FUSE_SET_ATTR_MODE ? wanted : &status)->st_mode,
    };
    int result = changes & (FUSE_SET_ATTR_UID | FUSE_SET_ATTR_GID | FUSE_SET_ATTR_MODE)
                     ? entry_set_owner(entry, owner)
                     : 0;
    if (result == 0 && (changes & FUSE_SET_ATTR_SIZE))
        result = entry_truncate(entry, wanted->st_size);
    if (result == 0)
        result = entry_set_times(entry, times[0], times[1]);
    refresh_twins(vfs_of(request), node_of(vfs_of(request), id));
    if (result < 0)
        reply_result(request, result);
    else
        on_getattr(request, id, info);
}

static int make_entry(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode,
                      struct entry **entry)
{
    const struct fuse_ctx *caller = fuse_req_ctx(request);
    if (!S_ISREG(mode) && !S_ISDIR(mode))
        return -EPERM;
    return entry_create(sink_entry_of(request, parent), name,
                        (struct owner){caller->uid, caller->gid, mode & ~caller->umask},
                        request_unique(), entry);
}

static void on_mknod(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode,
                     dev_t device UNUSED)
{
    struct entry *entry = NULL;
    int result = make_entry(request, parent, name, mode, &entry);
    reply_found(request, result, entry);
}

static void on_mkdir(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode)
{
    on_mknod(request, parent, name, S_IFDIR | mode, 0);
}

/* The kernel has just found the name, so if a repeat does not, the first run has taken it away. */
static void reply_removed(fuse_req_t request, int result)
{
    reply_result(request, result == -ENOENT && request_is_repeated() ? 0 : result);
}

static void on_unlink(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    reply_removed(request, entry_remove(sink_entry_of(request, parent), name, false));
}

static void on_rmdir(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    reply_removed(request, entry_remove(sink_entry_of(request, parent), name, true));
}

static void on_rename(fuse_req_t request, fuse_ino_t parent, const char *name,
                      fuse_ino_t new_parent, const char *new_name, unsigned flags)
{
    int result = flags & ~(unsigned)RENAME_NOREPLACE ? -EINVAL : 0;
    /* Only in another directory does it get other attributes. */
    if (result == 0 && parent != new_parent)
        result = await_journals(request, sink_entry_of(request, parent), false);
    if (result == 0) {
        vfs_of(request)->sink_changes++;
        result = entry_rename(sink_entry_of(request, parent), name,
                              sink_entry_of(request, new_parent), new_name, !flags);
    }
    reply_removed(request, result);
}

/* Returns the id of its backing file, or 0. */
static int open_handle(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    struct entry_handle *stream = NULL;
    int result = entry_open(sink_entry_of(request, id), info->flags, fuse_req_ctx(request)->uid,
                            fuse_req_ctx(request)->pid, &stream);
    return result < 0 ? result
                      : add_sink_handle(request, node_of(vfs_of(request), id), stream, info);
}

static void close_handle(struct vfs *vfs, const struct fuse_file_info *info)
{
    struct handle *handle = handles_get(vfs->handles, info->fh);
    detach_handle(vfs, handle);
    entry_close(handle->stream);
    vfs->sink_changes++;
    handle_dispose(handle);
    request_note_unlock(handle->slot->file);
    handles_remove(vfs->handles, handle);
}

static void on_open(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    struct vfs *vfs = vfs_of(request);
    int result = await_journals(request, sink_entry_of(request, id), false);
    if (result < 0 || (result = open_handle(request, id, info)) < 0) {
        reply_result(request, result);
        return;
    }
    if ((info->flags & O_ACCMODE) == O_RDONLY)
        refresh_attributes(vfs, id);
    if (reply_open(request, info, result) < 0)
        close_handle(vfs, info);
}

static void on_create(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode,
                      struct fuse_file_info *info)
{
    struct vfs *vfs = vfs_of(request);
    struct entry *entry = NULL;
    int result = make_entry(request, parent, name, mode, &entry);
    if (result < 0) {
        reply_result(request, result);
        return;
    }
    const struct fuse_entry_param description = describe(vfs, entry, 0);
    result = open_handle(request, description.ino, info);
    if (result >= 0 && reply_create(request, &description, info, result) == 0)
        return;
    if (result < 0)
        reply_result(request, result);
    else
        close_handle(vfs, info);
    forget_id(vfs, description.ino, 1);
}

static void on_release(fuse_req_t request, fuse_ino_t id UNUSED, struct fuse_file_info *info)
{
    close_handle(vfs_of(request), info);
    reply_result(request, 0);
}

static const struct fuse_lowlevel_ops operations = {
    .lookup = on_lookup,
    .getattr = on_getattr,
    .setattr = on_setattr,
    .mknod = on_mknod,
    .mkdir = on_mkdir,
    .unlink = on_unlink,
    .rmdir = on_rmdir,
    .rename = on_rename,
    .open = on_open,
    .create = on_create,
    .read = sink_on_read,
    .write = sink_on_write,
    .flush = sink_on_flush,
    .release = on_release,
    .fsync = sink_on_fsync,
    .fallocate = sink_on_fallocate,
    .lseek = sink_on_lseek,
    .opendir = sink_on_opendir,
    .readdir = sink_on_readdir,
    .readdirplus = sink_on_readdirplus,
    .releasedir = sink_on_releasedir,
    .fsyncdir = sink_on_fsyncdir,
    .getxattr = sink_on_getxattr,
    .listxattr = sink_on_listxattr,
    .setxattr = sink_on_setxattr,
    .removexattr = sink_on_removexattr,
};

struct area sink_area(const char *name)
{
    return (struct area){.operations = &operations,
                         .refusal = -EPERM,
                         .name = name,
                         .describe_root = describe_root,
                         .write = sink_write_bytes,
                         .forget = forget};
}
