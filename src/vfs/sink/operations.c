#include "vfs/sink/operations.h"

#include <stdio.h>

#include "fuse/caller.h"
#include "fuse/loop.h"
#include "os/thread.h"
#include "sink/namespace/entry.h"
#include "util/attributes.h"
#include "util/text.h"
#include "vfs/common/locks.h"
#include "vfs/mirror/mirror.h"

static struct entry *entry_of(fuse_ino_t id)
{
    uintptr_t address = id & ~(fuse_ino_t)SINK_ID_BIT;
    return (struct entry *)address; /* NOLINT(performance-no-int-to-ptr) */
}

static struct stat status_of(struct entry *entry)
{
    struct stat status = entry_stat(entry);
    status.st_ino |= SINK_INODE_BITS;
    return status;
}

/* A file's name is never cached, since it goes away by itself. */
static struct fuse_entry_param describe(struct entry *entry)
{
    struct stat status = status_of(entry);
    double seconds = S_ISDIR(status.st_mode) ? CACHE_SECONDS : 0;
    return (struct fuse_entry_param){.ino = (uintptr_t)entry | SINK_ID_BIT,
                                     .attr = status,
                                     .attr_timeout = CACHE_SECONDS,
                                     .entry_timeout = seconds};
}

struct stat sink_root_status(struct filesystem *fs)
{
    return status_of(sink_root(fs->sink));
}

void describe_sink_root(struct filesystem *fs, struct fuse_entry_param *entry)
{
    entry_hold(sink_root(fs->sink));
    *entry = describe(sink_root(fs->sink));
}

void forget_id(struct filesystem *fs, fuse_ino_t id, uint64_t references)
{
    if (is_sink_id(id))
        entry_release(entry_of(id), references);
    else
        nodes_forget(fs->nodes, node_of(fs, id), references);
}

static void reply_found(fuse_req_t request, int result, struct entry *entry)
{
    struct fuse_entry_param description =
        result < 0 ? (struct fuse_entry_param){0} : describe(entry);
    reply_entry(request, result, &description);
}

static void on_lookup(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    struct entry *entry = NULL;
    int result = entry_lookup(entry_of(parent), name, &entry);
    reply_found(request, result, entry);
}

static void on_getattr(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info UNUSED)
{
    struct stat status = status_of(entry_of(id));
    (void)fuse_reply_attr(request, &status, CACHE_SECONDS);
}

static void on_setattr(fuse_req_t request, fuse_ino_t id, struct stat *wanted, int changes,
                       struct fuse_file_info *info)
{
    struct entry *entry = entry_of(id);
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
    return entry_create(entry_of(parent), name,
                        (struct owner){caller->uid, caller->gid, mode & ~caller->umask}, entry);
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

static void on_unlink(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    reply_result(request, entry_remove(entry_of(parent), name, false));
}

static void on_rmdir(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    reply_result(request, entry_remove(entry_of(parent), name, true));
}

static void on_rename(fuse_req_t request, fuse_ino_t parent, const char *name,
                      fuse_ino_t new_parent, const char *new_name, unsigned flags)
{
    reply_result(request, flags & ~(unsigned)RENAME_NOREPLACE
                              ? -EINVAL
                              : entry_rename(entry_of(parent), name, entry_of(new_parent), new_name,
                                             !flags));
}

static int open_handle(fuse_req_t request, struct entry *entry, struct fuse_file_info *info)
{
    struct filesystem *fs = filesystem_of(request);
    struct entry_handle *stream = NULL;
    int result = entry_open(entry, info->flags, fuse_req_ctx(request)->uid,
                            fuse_req_ctx(request)->pid, &stream);
    if (result < 0)
        return result;
    struct handle *handle = NEW(struct handle);
    *handle = (struct handle){.fd = -1,
                              .file = hash_mix((uintptr_t)entry, SINK_ID_BIT),
                              .entry = entry,
                              .stream = stream};
    info->fh = (uintptr_t)handle;
    info->direct_io = true;
    GUARD(&fs->sink_handles_lock);
    list_append(&fs->sink_handles, &handle->link);
    return 0;
}

static void close_handle(struct filesystem *fs, struct handle *handle)
{
    locks_drop_handle(fs->locks, handle);
    entry_close(handle->stream);
    mutex_lock(&fs->sink_handles_lock);
    list_remove(&fs->sink_handles, &handle->link);
    mutex_unlock(&fs->sink_handles_lock);
    handle_free(handle);
}

void sink_handles_free(struct filesystem *fs)
{
    LIST_EACH (struct handle, handle, &fs->sink_handles, link)
        handle_free(handle);
}

static void on_open(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    struct filesystem *fs = filesystem_of(request);
    int result = open_handle(request, entry_of(id), info);
    if (result < 0)
        reply_result(request, result);
    else if (fuse_reply_open(request, info) < 0)
        close_handle(fs, handle_of(info));
}

static void on_create(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode,
                      struct fuse_file_info *info)
{
    struct filesystem *fs = filesystem_of(request);
    struct entry *entry = NULL;
    int result = make_entry(request, parent, name, mode, &entry);
    if (result < 0) {
        reply_result(request, result);
        return;
    }
    const struct fuse_entry_param description = describe(entry);
    result = open_handle(request, entry, info);
    if (result == 0 && fuse_reply_create(request, &description, info) == 0)
        return;
    if (result < 0)
        reply_result(request, result);
    else
        close_handle(fs, handle_of(info));
    entry_release(entry, 1);
}

static void on_read(fuse_req_t request, fuse_ino_t id UNUSED, size_t size, off_t offset,
                    struct fuse_file_info *info)
{
    reply_bytes(
        request, loop_scratch(),
        entry_read(handle_of(info)->stream, loop_scratch(), MIN(size, LARGEST_TRANSFER), offset));
}

ssize_t write_to_sink(const struct fuse_file_info *info, const char *bytes, size_t size,
                      off_t offset)
{
    struct entry_handle *stream = handle_of(info)->stream;
    int result = entry_write(stream, info->lock_owner, (struct slice){bytes, size}, offset,
                             (info->flags & O_APPEND) != 0);
    if (result == 0 && (info->flags & O_DSYNC))
        result = entry_sync(stream);
    return result < 0 ? result : (ssize_t)size;
}

static void on_write(fuse_req_t request, fuse_ino_t id UNUSED, const char *bytes, size_t size,
                     off_t offset, struct fuse_file_info *info)
{
    reply_written(request, write_to_sink(info, bytes, size, offset));
}

static void on_flush(fuse_req_t request, fuse_ino_t id UNUSED, struct fuse_file_info *info)
{
    const struct handle *handle = handle_of(info);
    locks_drop_owner(filesystem_of(request)->locks, handle, info->lock_owner);
    entry_note_close(
        handle->stream,
        (struct closing_process){info->lock_owner, fuse_req_ctx(request)->pid,
                                 entry_is_whole(handle->stream) && caller_was_killed(request)});
    reply_result(request, 0);
}

static void on_release(fuse_req_t request, fuse_ino_t id UNUSED, struct fuse_file_info *info)
{
    close_handle(filesystem_of(request), handle_of(info));
    reply_result(request, 0);
}

static void on_fsync(fuse_req_t request, fuse_ino_t id UNUSED, int data_only UNUSED,
                     struct fuse_file_info *info)
{
    reply_result(request, entry_sync(handle_of(info)->stream));
}

static void on_fsyncdir(fuse_req_t request, fuse_ino_t id UNUSED, int data_only UNUSED,
                        struct fuse_file_info *info UNUSED)
{
    reply_result(request, sink_sync_names(filesystem_of(request)->sink));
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
    return (((const struct listed *)a)->inode > ((const struct listed *)b)->inode) -
           (((const struct listed *)a)->inode < ((const struct listed *)b)->inode);
}

/* Inode numbers only grow, so they serve as positions, behind those of . and .. */
static void read_directory(fuse_req_t request, fuse_ino_t id, size_t room, off_t position,
                           bool plus)
{
    struct snapshot snapshot = {.after = (uint64_t)position};
    for (off_t dot = position; dot < 2; dot++)
        ARRAY_PUSH(&snapshot.entries, (struct listed){0, S_IFDIR, xstrdup(dot == 0 ? "." : "..")});
    size_t dots = snapshot.entries.count;
    entry_list(entry_of(id), note_entry, &snapshot);
    if (snapshot.entries.count > dots)
        qsort(snapshot.entries.items + dots, snapshot.entries.count - dots, sizeof(struct listed),
              by_inode);
    size_t size = 0;
    room = MIN(room, LARGEST_TRANSFER);
    for (size_t i = 0; i < snapshot.entries.count; i++) {
        const struct listed *listed = &snapshot.entries.items[i];
        const struct fuse_entry_param entry = {
            .attr = {.st_ino = i < dots ? status_of(entry_of(id)).st_ino
                                        : listed->inode | SINK_INODE_BITS,
                     .st_mode = listed->mode}};
        off_t next = i < dots ? position + (off_t)i + 1 : (off_t)listed->inode + 2;
        size_t needed = plus ? fuse_add_direntry_plus(request, loop_scratch() + size, room - size,
                                                      listed->name, &entry, next)
                             : fuse_add_direntry(request, loop_scratch() + size, room - size,
                                                 listed->name, &entry.attr, next);
        room = needed > room - size ? size : room;
        size += needed > room - size ? 0 : needed;
        free(listed->name);
    }
    free(snapshot.entries.items);
    reply_bytes(request, loop_scratch(), (ssize_t)size);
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
    (void)fuse_reply_open(request, info);
}

static void on_releasedir(fuse_req_t request, fuse_ino_t id UNUSED,
                          struct fuse_file_info *info UNUSED)
{
    reply_result(request, 0);
}

static bool is_record_attribute(const char *name)
{
    return text_starts_with(name, "user.") && !text_starts_with(name, COMPLETION_PREFIX) &&
           !text_equals(name, CONTROL_ATTRIBUTE);
}

static void on_getxattr(fuse_req_t request, fuse_ino_t id, const char *name, size_t size)
{
    AUTO_BUFFER struct buffer packed = {0};
    entry_get_attributes(entry_of(id), &packed);
    struct slice value = attributes_get(buffer_slice(&packed), name);
    reply_value(request, size, value.data ? 0 : -ENODATA, value);
}

static void on_listxattr(fuse_req_t request, fuse_ino_t id, size_t size)
{
    AUTO_BUFFER struct buffer packed = {0};
    AUTO_BUFFER struct buffer names = {0};
    entry_get_attributes(entry_of(id), &packed);
    const char *name = NULL;
    for (struct slice rest = buffer_slice(&packed), value; attributes_next(&rest, &name, &value);)
        buffer_add(&names, name, strlen(name) + 1);
    reply_value(request, size, 0, buffer_slice(&names));
}

static void on_setxattr(fuse_req_t request, fuse_ino_t id, const char *name, const char *value,
                        size_t size, int flags)
{
    reply_result(request,
                 is_record_attribute(name)
                     ? entry_set_attribute(entry_of(id), name, (struct slice){value, size}, flags)
                     : -EOPNOTSUPP);
}

static void on_removexattr(fuse_req_t request, fuse_ino_t id, const char *name)
{
    on_setxattr(request, id, name, NULL, 0, 0);
}

const struct fuse_lowlevel_ops sink_operations = {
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
    .getxattr = on_getxattr,
    .listxattr = on_listxattr,
    .setxattr = on_setxattr,
    .removexattr = on_removexattr,
};
