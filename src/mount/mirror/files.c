#include "mount/mirror/files.h"

#include <sys/uio.h>
#include <unistd.h>

#include "base/text.h"
#include "mount/common/attribute_names.h"
#include "mount/common/lookup.h"
#include "mount/common/open.h"
#include "mount/mirror/append.h"
#include "mount/mirror/metadata.h"
#include "mount/mirror/names.h"

/* A writer must either be seen by a removal through a view, or find that it has come too late. */
static int add_writer(fuse_req_t request, struct node *node, struct handle_slot *slot,
                      struct charge *charge, struct fuse_file_info *info)
{
    struct stat status;
    GUARD(leaving_lock(vfs_of(request), node));
    if (fstat(slot->fd, &status) < 0)
        return last_error();
    /* The kernel then looks the name up again. */
    if (status.st_nlink == 0)
        return -ESTALE;
    add_handle(request, node, slot, charge, info);
    return 0;
}

/* Before Linux 6.6, a file can be mapped shared only if it is read through the page cache, where
 * reads cannot be counted. journalctl maps the files of systemd's journal. */
static bool is_for_mapping(fuse_req_t request, const char *path, const struct fuse_file_info *info)
{
    const struct vfs *vfs = vfs_of(request);
    const int access = info->flags & O_ACCMODE;
    if (vfs->connection.maps_direct_files || access != O_RDONLY)
        return !vfs->connection.maps_direct_files && access == O_RDWR;
    return text_ends_with(path, ".journal") || text_ends_with(path, ".journal~") ||
           !completion_goes_by_reads(vfs->completion, path) ||
           !completion_counts_reader(vfs->completion, path, fuse_req_ctx(request)->uid);
}

/* On success, takes over *fd and `charge`. */
static int add_file(fuse_req_t request, struct node *node, const struct source_file *file, int *fd,
                    struct charge *charge, struct fuse_file_info *info)
{
    struct vfs *vfs = vfs_of(request);
    struct handle_slot slot = {
        .kind = HANDLE_FILE, .fd = *fd, .writes = (info->flags & O_ACCMODE) != O_RDONLY};
    const bool is_cached = is_for_mapping(request, file->path, info);
    slot.counts_reads =
        !slot.writes && !is_cached && (info->flags & UNCOUNTED_READS) != UNCOUNTED_READS &&
        completion_counts_reader(vfs->completion, file->path, fuse_req_ctx(request)->uid);
    int result = 0;
    if (slot.writes && file->directory >= 0)
        result = add_writer(request, node, &slot, charge, info);
    else
        add_handle(request, node, &slot, charge, info);
    if (result < 0)
        return result;
    *fd = -1;
    info->direct_io = !is_cached;
    return 0;
}

static int open_node(fuse_req_t request, struct node *node, struct located *located,
                     struct fuse_file_info *info)
{
    struct vfs *vfs = vfs_of(request);
    AUTO_CHARGE struct charge charge = {0};
    int result = charge_for_handle(request, vfs->limits.descriptors, &charge);
    if (result < 0)
        return result;
    result = locate(vfs, node, LOCATE_FD, located);
    if (result < 0)
        return result;
    /* Others may have written since an earlier run emptied it. */
    bool emptied = false;
    request_recall(&emptied, sizeof emptied);
    AUTO_CLOSE int fd =
        open_located(request, located, emptied ? info->flags & ~O_TRUNC : info->flags);
    if (fd < 0)
        return fd;
    if (info->flags & O_TRUNC) {
        request_note(&(bool){true}, sizeof emptied);
        note_truncated(vfs, &located->file);
    }
    return add_file(request, node, &located->file, &fd, &charge, info);
}

void mirror_open(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    struct vfs *vfs = vfs_of(request);
    AUTO_LOCATED struct located located = LOCATED_NONE;
    int result = open_node(request, node_of(vfs, id), &located, info);
    if (result < 0) {
        reply_result(request, result);
        return;
    }
    if (handle_of(request, info)->slot->writes || (info->flags & O_TRUNC))
        refresh_twins(vfs, node_of(vfs, id));
    reply_opened(request, &located.file, info);
}

/* What the request's first run has made. ENOENT if it is still to be made. */
static int open_created(fuse_req_t request, int directory, const char *name, int flags)
{
    struct file_status status;
    if (!has_appeared(directory, name, &status))
        return -ENOENT;
    AUTO_CLOSE int file = open_beneath(directory, name, O_PATH);
    if (file < 0 || file_status_at(file, "", &status) < 0 ||
        !is_callers_new_file(request, &status, S_IFREG))
        return -ENOENT;
    int fd = reopen(file, source_flags(flags & ~O_TRUNC));
    /* Only the call that creates it can write a file whose mode forbids that. */
    if (fd == -EACCES && status.stat.st_size == 0 && unlinkat(directory, name, 0) == 0)
        return -ENOENT;
    return fd;
}

/* Always exclusively: the kernel has checked no permission on a file that has just appeared. */
static int create_file(fuse_req_t request, int directory, const char *name, mode_t mode, int flags)
{
    int fd = open_created(request, directory, name, flags);
    if (fd != -ENOENT)
        return fd;
    mode = creation_mode(request, directory, mode);
    int result = spend_as_caller(request);
    fd = result < 0
             ? result
             : checked_fd(openat(directory, name, source_flags(flags) | O_CREAT | O_EXCL, mode));
    credentials_resume();
    return fd == -EEXIST && !(flags & O_EXCL) ? -ESTALE : fd;
}

static int create_child(fuse_req_t request, struct node *parent, const char *name, mode_t mode,
                        struct fuse_file_info *info, struct fuse_entry_param *entry)
{
    struct vfs *vfs = vfs_of(request);
    AUTO_LOCATED struct located directory = LOCATED_NONE;
    AUTO_CHARGE struct charge charge = {0};
    int result = charge_for_handle(request, vfs->limits.descriptors, &charge);
    if (result < 0)
        return result;
    result = locate_for_creating(vfs, parent, name, &directory);
    if (result < 0)
        return result;
    AUTO_CLOSE int fd = create_file(request, directory.file.fd, name, mode, info->flags);
    if (fd < 0)
        return fd;
    AUTO_FREE char *path = path_join(directory.path, name);
    struct source_file file = {.path = path, .directory = directory.file.fd, .fd = fd};
    result = file_status_at(fd, "", &file.status);
    if (result < 0)
        return result;
    result = describe_child(vfs, parent, &file, 0, entry);
    return result < 0 ? result
                      : add_file(request, node_of(vfs, entry->ino), &file, &fd, &charge, info);
}

void mirror_create(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode,
                   struct fuse_file_info *info)
{
    struct vfs *vfs = vfs_of(request);
    struct fuse_entry_param entry = {0};
    int result = create_child(request, node_of(vfs, parent), name, mode, info, &entry);
    if (result < 0)
        reply_result(request, result);
    else if (reply_create(request, &entry, info, choose_backing(request, info)) < 0)
        close_file(vfs, handles_get(vfs->handles, info->fh));
    else
        return;
    forget_id(vfs, entry.ino, 1);
}

/* A write can be synchronous though its open was not: by pwritev2, or on a mount with -o sync. */
static int sync_flags_of(const struct fuse_file_info *info)
{
    return (info->flags & O_SYNC) == O_SYNC ? RWF_SYNC : info->flags & O_DSYNC ? RWF_DSYNC : 0;
}

ssize_t mirror_write_bytes(fuse_req_t request, const struct fuse_file_info *info, const char *bytes,
                           size_t size, off_t offset)
{
    const struct handle *handle = handle_of(request, info);
    if ((info->flags & O_DSYNC) && request_await_slow_turn() == PARKED)
        return PARKED;
    /* The pages of a mapping are written back in no one's name. */
    int result = info->writepage ? credentials_write_as(handle->slot->uid, handle->slot->gid)
                                 : write_as_caller(request);
    if (result < 0)
        return result;
    if ((info->flags & O_APPEND) && !info->writepage)
        return append_once(handle->slot->fd, (struct slice){bytes, size}, sync_flags_of(info));
    ssize_t written = pwritev2(handle->slot->fd, &(struct iovec){(void *)bytes, size}, 1, offset,
                               sync_flags_of(info));
    return written < 0 ? last_error() : written;
}

void mirror_write(fuse_req_t request, fuse_ino_t id UNUSED, const char *bytes, size_t size,
                  off_t offset, struct fuse_file_info *info)
{
    reply_written(request, mirror_write_bytes(request, info, bytes, size, offset));
    append_look_ahead();
}

void mirror_fallocate(fuse_req_t request, fuse_ino_t id UNUSED, int mode, off_t offset,
                      off_t length, struct fuse_file_info *info)
{
    int result = write_as_caller(request);
    if (result == 0)
        result = checked(fallocate(handle_of(request, info)->slot->fd, mode, offset, length));
    credentials_resume();
    reply_result(request, result);
}
