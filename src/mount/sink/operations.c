#include "mount/sink/operations.h"

#include "base/attributes.h"
#include "base/os/rights.h"
#include "base/text.h"
#include "mount/common/locks.h"
#include "mount/common/lookup.h"
#include "mount/common/open.h"
#include "mount/common/status.h"
#include "mount/common/xattrs.h"
#include "mount/fuse/caller.h"
#include "mount/fuse/loop.h"
#include "mount/sink/journaling.h"
#include "sink/namespace/underneath.h"

static struct entry *sink_entry_of(fuse_req_t request, fuse_ino_t id)
{
    return node_entry(node_of(vfs_of(request), id));
}

static struct underneath *underneath_of(fuse_req_t request)
{
    return sink_underneath(vfs_of(request)->sink);
}

/* --- Listings --- */

static struct stat sink_status_of(struct entry *entry)
{
    entry_observe_journals(entry);
    struct stat status = entry_stat(entry);
    status.st_ino |= SINK_INODE_BITS;
    return status;
}

struct listed {
    uint64_t inode;
    mode_t mode;
    char *name;
};

struct snapshot {
    ARRAY(struct listed) entries;
    uint64_t after;
};

static void note_entry(const char *name, const struct stat *status, void *context)
{
    struct snapshot *snapshot = context;
    if (status->st_ino + 2 > snapshot->after)
        ARRAY_PUSH(&snapshot->entries,
                   (struct listed){status->st_ino, status->st_mode, xstrdup(name)});
}

static int by_inode(const void *a, const void *b)
{
    return ORDER_OF(((const struct listed *)a)->inode, ((const struct listed *)b)->inode);
}

/* Inode numbers only grow, so they serve as positions, behind those of . and .. */
static void read_directory(fuse_req_t request, fuse_ino_t id, size_t room, off_t position,
                           bool plus)
{
    struct snapshot snapshot = {.after = (uint64_t)position};
    for (off_t dot = position; dot < 2; dot++)
        ARRAY_PUSH(&snapshot.entries, (struct listed){0, S_IFDIR, xstrdup(dot == 0 ? "." : "..")});
    size_t dots = snapshot.entries.count;
    entry_list(sink_entry_of(request, id), note_entry, &snapshot);
    if (snapshot.entries.count > dots)
        qsort(snapshot.entries.items + dots, snapshot.entries.count - dots, sizeof(struct listed),
              by_inode);
    struct page page = {.request = request,
                        .bytes = loop_scratch(),
                        .room = MIN(room, LARGEST_TRANSFER),
                        .plus = plus};
    bool has_room = true;
    for (size_t i = 0; i < snapshot.entries.count; i++) {
        const struct listed *listed = &snapshot.entries.items[i];
        const struct fuse_entry_param entry = {
            .attr = {.st_ino = i < dots ? sink_status_of(sink_entry_of(request, id)).st_ino
                                        : listed->inode | SINK_INODE_BITS,
                     .st_mode = listed->mode}};
        off_t next = i < dots ? position + (off_t)i + 1 : (off_t)listed->inode + 2;
        has_room = has_room && page_add(&page, listed->name, &entry, next);
        free(listed->name);
    }
    free(snapshot.entries.items);
    reply_bytes(request, page.bytes, (ssize_t)page.size);
}

static void on_readdir(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
                       struct fuse_file_info *info UNUSED)
{
    read_directory(request, id, size, offset, false);
}

static void on_readdirplus(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
                           struct fuse_file_info *info UNUSED)
{
    read_directory(request, id, size, offset, true);
}

static void on_opendir(fuse_req_t request, fuse_ino_t id UNUSED, struct fuse_file_info *info)
{
    (void)reply_open(request, info, 0);
}

static void on_releasedir(fuse_req_t request, fuse_ino_t id UNUSED,
                          struct fuse_file_info *info UNUSED)
{
    reply_result(request, 0);
}

/* --- Extended attributes --- */

static bool is_record_attribute(const char *name)
{
    return text_starts_with(name, "user.") && !text_starts_with(name, COMPLETION_PREFIX) &&
           !text_equals(name, CONTROL_ATTRIBUTE);
}

static void on_getxattr(fuse_req_t request, fuse_ino_t id, const char *name, size_t size)
{
    AUTO_BUFFER struct buffer packed = {0};
    entry_get_attributes(sink_entry_of(request, id), &packed);
    struct slice value = attributes_get(buffer_slice(&packed), name);
    reply_value(request, size, value.data ? 0 : -ENODATA, value);
}

static void on_listxattr(fuse_req_t request, fuse_ino_t id, size_t size)
{
    AUTO_BUFFER struct buffer packed = {0};
    AUTO_BUFFER struct buffer names = {0};
    entry_get_attributes(sink_entry_of(request, id), &packed);
    const char *name = NULL;
    for (struct slice rest = buffer_slice(&packed), value; attributes_next(&rest, &name, &value);)
        buffer_add(&names, name, strlen(name) + 1);
    reply_value(request, size, 0, buffer_slice(&names));
}

static void on_setxattr(fuse_req_t request, fuse_ino_t id, const char *name, const char *value,
                        size_t size, int flags)
{
    int result = is_record_attribute(name)
                     ? await_journals(request, sink_entry_of(request, id), false)
                     : -EOPNOTSUPP;
    if (result < 0) {
        reply_result(request, result);
        return;
    }
    AUTO_BUFFER struct buffer packed = {0};
    entry_get_attributes(sink_entry_of(request, id), &packed);
    bool existed = request_first_saw(attributes_get(buffer_slice(&packed), name).data != NULL);
    result =
        entry_set_attribute(sink_entry_of(request, id), name, (struct slice){value, size}, flags);
    if (result == 0 && S_ISDIR(entry_stat(sink_entry_of(request, id)).st_mode))
        underneath_renew(underneath_of(request));
    reply_result(request, attribute_result(result, existed, !value));
}

static void on_removexattr(fuse_req_t request, fuse_ino_t id, const char *name)
{
    on_setxattr(request, id, name, NULL, 0, 0);
}

/* --- Reads and writes --- */

static void on_read(fuse_req_t request, fuse_ino_t id UNUSED, size_t size, off_t offset,
                    struct fuse_file_info *info)
{
    reply_bytes(request, loop_scratch(),
                entry_read(handle_of(request, info)->stream, loop_scratch(),
                           MIN(size, LARGEST_TRANSFER), offset));
}

static int await_room(struct vfs *vfs, const struct handle *handle)
{
    struct waiter *waiter = request_waiter();
    return waiter && sink_await_room(vfs->sink, handle->slot->file, waiter) ? request_park() : 0;
}

static ssize_t sink_write_bytes(fuse_req_t request, const struct fuse_file_info *info,
                                const char *bytes, size_t size, off_t offset)
{
    const struct handle *handle = handle_of(request, info);
    struct entry_handle *stream = handle->stream;
    credentials_resume(); /* after a write to the mirror */
    if (await_room(vfs_of(request), handle) == PARKED ||
        ((info->flags & O_DSYNC) && request_await_slow_turn() == PARKED))
        return PARKED;
    int result = entry_write(stream, info->lock_owner, (struct slice){bytes, size}, offset,
                             (info->flags & O_APPEND) != 0, request_unique());
    if (result == 0 && (info->flags & O_DSYNC))
        result = entry_sync(stream);
    return result < 0 ? result : (ssize_t)size;
}

static void on_write(fuse_req_t request, fuse_ino_t id UNUSED, const char *bytes, size_t size,
                     off_t offset, struct fuse_file_info *info)
{
    reply_written(request, sink_write_bytes(request, info, bytes, size, offset));
}

static void on_flush(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    const struct handle *handle = handle_of(request, info);
    struct closer_status closer = {0};
    int result = await_journals(request, sink_entry_of(request, id), false);
    if (result == 0 && entry_is_whole(handle->stream))
        result = caller_find_closer(request, &closer);
    if (result < 0) {
        reply_result(request, result);
        return;
    }
    locks_drop_owner(vfs_of(request)->locks, handle, info->lock_owner);
    entry_note_close(handle->stream,
                     (struct closing_process){info->lock_owner, fuse_req_ctx(request)->pid,
                                              closer.process, closer.killed});
    reply_result(request, 0);
}

static void on_fsync(fuse_req_t request, fuse_ino_t id, int data_only UNUSED,
                     struct fuse_file_info *info)
{
    int result = await_journals(request, sink_entry_of(request, id), true);
    reply_result(request, result < 0 ? result : entry_sync(handle_of(request, info)->stream));
}

static void on_fsyncdir(fuse_req_t request, fuse_ino_t id UNUSED, int data_only UNUSED,
                        struct fuse_file_info *info UNUSED)
{
    reply_result(request, sink_sync_names(vfs_of(request)->sink));
}

static void on_fallocate(fuse_req_t request, fuse_ino_t id UNUSED, int mode UNUSED,
                         off_t offset UNUSED, off_t length UNUSED,
                         struct fuse_file_info *info UNUSED)
{
    reply_result(request, -EOPNOTSUPP);
}

static void on_lseek(fuse_req_t request, fuse_ino_t id UNUSED, off_t offset UNUSED,
                     int whence UNUSED, struct fuse_file_info *info UNUSED)
{
    reply_result(request, -EINVAL);
}

/* --- Names, opening and closing --- */

/* Takes over a reference, as a lookup. A file's name is seldom cached, since it goes away by
 * itself. */
static struct fuse_entry_param describe(struct vfs *vfs, struct entry *entry, pid_t looker)
{
    struct stat status = sink_status_of(entry);
    bool lasts = S_ISDIR(status.st_mode)
                     ? !entry_is_leaving(entry)
                     : entry_name_lasts(entry, (int64_t)(CACHE_SECONDS * (double)SECOND));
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
    reply_attributes_and_birth(request, &status, entry_birth_ns(sink_entry_of(request, id)),
                               is_empty ? 0 : CACHE_SECONDS);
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
                     ? underneath_set_owner(underneath_of(request), entry, owner)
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
    return underneath_create(underneath_of(request), sink_entry_of(request, parent), name,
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

/* Only the link that systemd makes for a service with DynamicUser means anything to the sink. The
 * others are for the kernel to follow, with their user's rights. */
static void on_symlink(fuse_req_t request, const char *target, fuse_ino_t parent, const char *name)
{
    const struct fuse_ctx *caller = fuse_req_ctx(request);
    struct entry *directory = sink_entry_of(request, parent);
    struct entry *entry = NULL;
    const struct owner owner = {caller->uid, caller->gid, S_IFLNK | 0777};
    AUTO_FREE char *dynamic = underneath_link_target(underneath_of(request), directory, name);
    int result =
        rights_is_trusted(caller->uid) && text_equals(target, dynamic)
            ? underneath_create(underneath_of(request), directory, name, owner, request_unique(),
                                &entry)
            : entry_create_symlink(directory, name, target, owner, request_unique(), &entry);
    reply_found(request, result, entry);
}

/* Only for its owner, since a file's last name decides where its records go. */
static void on_link(fuse_req_t request, fuse_ino_t id, fuse_ino_t parent, const char *name)
{
    struct entry *entry = sink_entry_of(request, id);
    const uid_t user = fuse_req_ctx(request)->uid;
    int result = rights_is_trusted(user) || user == entry_stat(entry).st_uid
                     ? entry_link(entry, sink_entry_of(request, parent), name, request_unique())
                     : -EPERM;
    if (result == 0) {
        entry_hold(entry);
        refresh_attributes(vfs_of(request), id);
        refresh_twins(vfs_of(request), node_of(vfs_of(request), id));
    }
    reply_found(request, result, entry);
}

static void on_readlink(fuse_req_t request, fuse_ino_t id)
{
    struct entry *entry = sink_entry_of(request, id);
    AUTO_FREE char *target = entry_target(entry)
                                 ? xstrdup(entry_target(entry))
                                 : underneath_link_target(underneath_of(request), entry, "");
    reply_bytes(request, target, (ssize_t)strlen(target));
}

/* The kernel has just found the name, so if a repeat does not, the first run has taken it away. */
static void reply_removed(fuse_req_t request, int result)
{
    reply_result(request, result == -ENOENT && request_is_repeated() ? 0 : result);
}

static void on_unlink(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    vfs_of(request)->sink_changes++; /* a file with another name may be published */
    reply_removed(request, underneath_remove(underneath_of(request), sink_entry_of(request, parent),
                                             name, false));
}

static void on_rmdir(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    reply_removed(request, underneath_remove(underneath_of(request), sink_entry_of(request, parent),
                                             name, true));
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
        result = underneath_rename(underneath_of(request), sink_entry_of(request, parent), name,
                                   sink_entry_of(request, new_parent), new_name, !flags);
    }
    reply_removed(request, result);
}

void sink_rename_out(fuse_req_t request, fuse_ino_t parent, const char *name, fuse_ino_t new_parent,
                     const char *new_name, unsigned flags)
{
    struct vfs *vfs = vfs_of(request);
    if (flags & ~(unsigned)RENAME_NOREPLACE || !rights_is_trusted(fuse_req_ctx(request)->uid)) {
        reply_result(request, -EXDEV);
        return;
    }
    AUTO_FREE char *above = nodes_path(vfs->nodes, node_of(vfs, new_parent));
    AUTO_FREE char *target = path_join(above, new_name);
    vfs->sink_changes++;
    reply_removed(request,
                  underneath_make_dynamic(underneath_of(request), sink_entry_of(request, parent),
                                          name, target, request_is_repeated()));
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
    .symlink = on_symlink,
    .link = on_link,
    .readlink = on_readlink,
    .unlink = on_unlink,
    .rmdir = on_rmdir,
    .rename = on_rename,
    .open = on_open,
    .create = on_create,
    .read = on_read,
    .write = on_write,
    .flush = on_flush,
    .release = on_release,
    .fsync = on_fsync,
    .fallocate = on_fallocate,
    .lseek = on_lseek,
    .opendir = on_opendir,
    .readdir = on_readdir,
    .readdirplus = on_readdirplus,
    .releasedir = on_releasedir,
    .fsyncdir = on_fsyncdir,
    .getxattr = on_getxattr,
    .listxattr = on_listxattr,
    .setxattr = on_setxattr,
    .removexattr = on_removexattr,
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
