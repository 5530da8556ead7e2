/* Opening and closing files. */
#include "vfs/mirror/mirror.h"

#include <unistd.h>

#include "fuse/handshake.h"
#include "fuse/loop.h"
#include "os/thread.h"
#include "vfs/common/locks.h"
#include "vfs/common/mount_flags.h"

/* The kernel's own flag on an open for execve. */
enum { OPEN_TO_EXECUTE = 040 };

/* Ample for the leases that settlefs itself takes. */
enum { BRIEF_LEASE_MS = 50 };

/* O_APPEND is left to each write, because fcntl can change it and mmap must not obey it. */
static int source_flags(int flags)
{
    return (flags & (O_ACCMODE | O_TRUNC | O_SYNC | O_DSYNC | O_NOATIME)) | O_CLOEXEC;
}

void handle_free(struct handle *handle)
{
    if (handle->listing) {
        close_directory(&handle->listing->stream);
        charge_release(&handle->listing->charge);
        handle->fd = -1;
    }
    close_fd(&handle->fd);
    charge_release(&handle->charge);
    free(handle->listing);
    free(handle);
}

void tree_close_handle(struct filesystem *fs, struct handle *handle)
{
    struct stat status;
    locks_drop_handle(fs->locks, handle);
    features_release_backing(fs, nodes_remove_handle(fs->nodes, handle));
    /* Freeing a large deleted file takes a while. */
    if (fstat(handle->fd, &status) == 0 && status.st_nlink == 0)
        loop_close_took_effect();
    handle_free(handle);
}

/* A writer must either be seen by a removal through the view, or find that it has come too late. */
static int admit(struct filesystem *fs, struct handle *handle, const struct source_file *file)
{
    struct stat status;
    if (!handle->writes || file->directory < 0) {
        nodes_add_handle(fs->nodes, handle);
        return 0;
    }
    GUARD(nodes_leaving(fs->nodes, &file->status));
    if (fstat(handle->fd, &status) < 0)
        return last_error();
    /* The kernel then looks the name up again. */
    if (status.st_nlink == 0)
        return -ESTALE;
    nodes_add_handle(fs->nodes, handle);
    return 0;
}

/* Takes over `fd` and `charge`, and puts the handle into `info`. */
static int add_handle(fuse_req_t request, struct node *node, const struct source_file *file, int fd,
                      struct charge *charge, struct fuse_file_info *info)
{
    struct filesystem *fs = filesystem_of(request);
    struct handle *handle = NEW(struct handle);
    *handle = (struct handle){.node = node,
                              .fd = fd,
                              .file = node->link.hash,
                              .uid = fuse_req_ctx(request)->uid,
                              .gid = fuse_req_ctx(request)->gid,
                              .charge = charge_move(charge),
                              .writes = (info->flags & O_ACCMODE) != O_RDONLY,
                              .in_view = node->in_view};
    handle->counts_reads = !handle->writes && !handle->in_view &&
                           completion_counts_reader(fs->completion, file->path, handle->uid);
    int result = admit(fs, handle, file);
    if (result < 0) {
        handle_free(handle);
        return result;
    }
    info->fh = (uintptr_t)handle;
    features_choose_io(request, handle, file->status.stat.st_size, info);
    return 0;
}

static int check_in_view(struct filesystem *fs, const struct located *located, int flags)
{
    bool lasting = false;
    if ((flags & O_ACCMODE) != O_RDONLY || (flags & O_TRUNC))
        return -EROFS;
    return view_shows(fs, &located->file, 0, &lasting) ? 0 : -ENOENT;
}

/* Only once the file is open: an attempt that fails has shipped nothing. */
static int note_open_in_view(fuse_req_t request, struct node *node, const struct located *located,
                             struct fuse_file_info *info)
{
    struct shipment shipment;
    uint32_t stamp = status_stamp(&located->file.status.stat);
    int result = located->by_name ? describe_shipment(request, &located->file, &shipment) : 0;
    if (result < 0)
        return result;
    if (located->by_name)
        shipments_note_open(filesystem_of(request)->shipments, &shipment);
    info->keep_cache = atomic_exchange(&node->cached, stamp) == stamp;
    return 0;
}

int reopen_for_caller(fuse_req_t request, int file, int flags)
{
    int fd = reopen(file, flags | O_NONBLOCK);
    if (fd != -EAGAIN)
        return fd;
    AUTO_CHARGE struct charge waiting = {0};
    if (charge_take(&waiting, filesystem_of(request)->limits.lease_waiters,
                    fuse_req_ctx(request)->uid))
        return reopen(file, flags);
    for (int64_t until = monotonic_ms() + BRIEF_LEASE_MS;
         fd == -EAGAIN && monotonic_ms() < until;) {
        sleep_ms(1);
        fd = reopen(file, flags | O_NONBLOCK);
    }
    return fd;
}

static int open_located(fuse_req_t request, struct located *located, int flags)
{
    int result = flags & O_TRUNC ? write_as_caller(request) : 0;
    int fd =
        result < 0 ? result : reopen_for_caller(request, located->file.fd, source_flags(flags));
    if (fd == -EPERM && (flags & O_APPEND)) /* chattr +a */
        fd = reopen_for_caller(request, located->file.fd, source_flags(flags) | O_APPEND);
    credentials_resume();
    if (fd >= 0 && (flags & O_TRUNC))
        note_truncation(filesystem_of(request), &located->file);
    return fd;
}

static int open_node(fuse_req_t request, struct node *node, struct located *located,
                     struct fuse_file_info *info)
{
    struct filesystem *fs = filesystem_of(request);
    AUTO_CHARGE struct charge charge = {0};
    bool in_view = node->in_view;
    int result = charge_caller(request, &charge);
    if (result == 0)
        result = nodes_locate(fs->nodes, node, LOCATE_FD, located);
    if (result == 0 && in_view)
        result = check_in_view(fs, located, info->flags);
    if (result < 0)
        return result;
    if ((info->flags & OPEN_TO_EXECUTE) && mount_flags_forbid_exec(&located->file))
        return -EACCES;
    AUTO_CLOSE int fd = open_located(request, located, info->flags);
    if (fd < 0)
        return fd;
    result = in_view ? note_open_in_view(request, node, located, info) : 0;
    return result < 0 ? result
                      : add_handle(request, node, &located->file, take_fd(&fd), &charge, info);
}

void tree_open(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    struct filesystem *fs = filesystem_of(request);
    struct node *node = node_of(fs, id);
    AUTO_LOCATED struct located located = LOCATED_NONE;
    int result = open_node(request, node, &located, info);
    if (result < 0) {
        reply_result(request, result);
        return;
    }
    struct handle *handle = handle_of(info);
    /* cp and cat go by the size that the kernel has cached. */
    if (node->reported != status_stamp(&located.file.status.stat))
        refresh_attributes(fs, id);
    if (handle->writes || (info->flags & O_TRUNC))
        nodes_refresh_twins(fs, node);
    if (fuse_reply_open(request, info) < 0)
        tree_close_handle(fs, handle);
}

/* Always exclusively: the kernel has checked no permission on a file that has just appeared. */
static int create_file(fuse_req_t request, int directory, const char *name, mode_t mode, int flags)
{
    mode = creation_mode(request, directory, mode);
    int result = spend_as_caller(request);
    int fd =
        result < 0
            ? result
            : checked_fd(openat(directory, name, source_flags(flags) | O_CREAT | O_EXCL, mode));
    credentials_resume();
    return fd == -EEXIST && !(flags & O_EXCL) ? -ESTALE : fd;
}

void tree_create(fuse_req_t request, fuse_ino_t parent_id, const char *name, mode_t mode,
                 struct fuse_file_info *info)
{
    struct filesystem *fs = filesystem_of(request);
    struct node *parent = node_of(fs, parent_id);
    AUTO_LOCATED struct located directory = LOCATED_NONE;
    struct fuse_entry_param entry = {0};
    AUTO_CHARGE struct charge charge = {0};
    int result = charge_caller(request, &charge);
    if (result == 0)
        result = locate_for_creating(fs, parent, name, &directory);
    AUTO_CLOSE int fd =
        result < 0 ? result : create_file(request, directory.file.fd, name, mode, info->flags);
    AUTO_FREE char *path = fd < 0 ? NULL : path_join(directory.path, name);
    struct source_file file = {.path = path, .directory = directory.file.fd, .fd = fd};
    result = fd < 0 ? fd : file_status_at(fd, "", &file.status);
    if (result == 0)
        result = describe_child(fs, parent, &file, 0, &entry);
    if (result < 0) {
        reply_result(request, result);
        return;
    }
    struct node *node = node_of(fs, entry.ino);
    result = add_handle(request, node, &file, take_fd(&fd), &charge, info);
    if (result < 0)
        reply_result(request, result);
    else if (fuse_reply_create(request, &entry, info) < 0)
        tree_close_handle(fs, handle_of(info));
    else
        return;
    nodes_forget(fs->nodes, node, 1);
}

void tree_flush(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    const struct handle *handle = handle_of(info);
    locks_drop_owner(filesystem_of(request)->locks, handle, info->lock_owner);
    /* So that the next open asks for its size, without which sendfile could not count. */
    if (handle->writes)
        refresh_attributes(filesystem_of(request), id);
    /* On NFS, a write's failure may show only when some descriptor of the file is closed. */
    int copy = handle->writes ? fcntl(handle->fd, F_DUPFD_CLOEXEC, 0) : -1;
    reply_result(request, copy < 0 ? 0 : checked(close(copy)));
}

void tree_release(fuse_req_t request, fuse_ino_t id UNUSED, struct fuse_file_info *info)
{
    tree_close_handle(filesystem_of(request), handle_of(info));
    reply_result(request, 0);
}
