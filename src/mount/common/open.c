#include "mount/common/open.h"

#include <sys/statvfs.h>
#include <unistd.h>

#include "mount/common/counted_reads.h"
#include "mount/common/locks.h"
#include "mount/common/mount_flags.h"
#include "mount/fuse/backing.h"

/* The kernel's own flag on an open for execve. */
enum { OPEN_TO_EXECUTE = 040 };

int source_flags(int flags)
{
    return (flags & (O_ACCMODE | O_TRUNC | O_SYNC | O_DSYNC | O_NOATIME)) | O_CLOEXEC;
}

int reopen_for_caller(fuse_req_t request, int file, int flags)
{
    int fd = reopen(file, flags | O_NONBLOCK);
    if (fd != -EAGAIN)
        return fd;
    return request_retry(NEVER, vfs_of(request)->limits.lease_waiters) == PARKED ? PARKED : -EAGAIN;
}

int charge_for_handle(fuse_req_t request, struct allowance *allowance, struct charge *charge)
{
    if (charge_take(charge, allowance, fuse_req_ctx(request)->uid))
        return 0;
    return request_await_closes(CLOSES_IN_SOURCE, NULL) == PARKED ? PARKED : -EMFILE;
}

int open_located(fuse_req_t request, const struct located *located, int flags)
{
    if ((flags & OPEN_TO_EXECUTE) && mount_flags_forbid_exec(&located->file))
        return -EACCES;
    int result = flags & O_TRUNC ? write_as_caller(request) : 0;
    if (result < 0)
        return result;
    int fd = reopen_for_caller(request, located->file.fd, source_flags(flags));
    if (fd == -EPERM && (flags & O_APPEND)) /* chattr +a */
        fd = reopen_for_caller(request, located->file.fd, source_flags(flags) | O_APPEND);
    credentials_resume();
    return fd;
}

struct handle *add_handle(fuse_req_t request, const struct node *node, struct handle_slot *slot,
                          struct charge *charge, struct fuse_file_info *info)
{
    struct vfs *vfs = vfs_of(request);
    slot->node = node_id(node);
    slot->file = node_file(node);
    slot->opened_by = request_unique();
    slot->uid = fuse_req_ctx(request)->uid;
    slot->gid = fuse_req_ctx(request)->gid;
    struct handle *handle = handles_add(vfs->handles, slot);
    handle->charge = charge_move(charge);
    if (slot->counts_reads)
        handle->cache_reads = cache_reads_new();
    nodes_add_handle(vfs->nodes, handle);
    info->fh = handle->id;
    return handle;
}

void handle_dispose(struct handle *handle)
{
    if (handle->slot->counts_reads)
        free(handle->cache_reads);
    close_fd(&handle->slot->fd);
    charge_release(&handle->charge);
}

void detach_handle(struct vfs *vfs, struct handle *handle)
{
    locks_drop_handle(vfs->locks, handle);
    nodes_remove_handle(vfs->nodes, handle, backing_release, &vfs->connection);
}

void close_file(struct vfs *vfs, struct handle *handle)
{
    struct stat status;
    detach_handle(vfs, handle);
    /* Freeing a large deleted file takes a while. */
    if (fstat(handle->slot->fd, &status) == 0 && status.st_nlink == 0)
        request_close_took_effect();
    handle_dispose(handle);
    request_note_unlock(handle->slot->file);
    handles_remove(vfs->handles, handle);
}

struct backing_wish {
    struct connection *connection;
    int fd;
};

static int register_backing(void *context)
{
    const struct backing_wish *wish = context;
    return backing_register_source(wish->connection, wish->fd);
}

/* Root's reserved blocks are out of passthrough's reach. A disk with a twentieth of it available is
 * not nearly full, however large its reserve. */
static bool may_need_reserve(int fd)
{
    struct statvfs disk;
    return fstatvfs(fd, &disk) == 0 &&
           disk.f_bavail < MIN(disk.f_bfree - disk.f_bavail, disk.f_blocks / 20);
}

/* Only root's own writes leave these bits on. */
static bool has_set_id_bits(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && (status.st_mode & (S_ISUID | S_ISGID));
}

static bool must_write_as_root(const struct handle_slot *slot)
{
    return slot->writes && slot->uid == 0 &&
           (may_need_reserve(slot->fd) || has_set_id_bits(slot->fd));
}

int choose_backing(fuse_req_t request, struct fuse_file_info *info)
{
    struct vfs *vfs = vfs_of(request);
    const struct handle *handle = handle_of(request, info);
    int id = nodes_backing_id(vfs->nodes, handle->node, register_backing,
                              &(struct backing_wish){&vfs->connection, handle->slot->fd});
    if (id > 0)
        info->direct_io = handle->slot->counts_reads || must_write_as_root(handle->slot);
    return id;
}

void reply_opened(fuse_req_t request, const struct source_file *file, struct fuse_file_info *info)
{
    struct vfs *vfs = vfs_of(request);
    struct handle *handle = handle_of(request, info);
    /* cp and cat go by the size that the kernel has cached. */
    if (!node_was_reported(handle->node, &file->status.stat))
        refresh_attributes(vfs, node_id(handle->node));
    if (reply_open(request, info, choose_backing(request, info)) < 0)
        close_file(vfs, handle);
}

void serve_open(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info,
                node_opener *open_node)
{
    AUTO_LOCATED struct located located = LOCATED_NONE;
    int result = open_node(request, node_of(vfs_of(request), id), &located, info);
    if (result < 0)
        reply_result(request, result);
    else
        reply_opened(request, &located.file, info);
}

void source_flush(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    const struct handle *handle = handle_of(request, info);
    locks_drop_owner(vfs_of(request)->locks, handle, info->lock_owner);
    /* So that the next open asks for its size, without which sendfile could not count. */
    if (handle->slot->writes)
        refresh_attributes(vfs_of(request), id);
    /* On NFS, a write's failure may show only when some descriptor of the file is closed. */
    int copy = handle->slot->writes ? fcntl(handle->slot->fd, F_DUPFD_CLOEXEC, 0) : -1;
    reply_result(request, copy < 0 ? 0 : checked(close(copy)));
}

void source_release(fuse_req_t request, fuse_ino_t id UNUSED, struct fuse_file_info *info)
{
    close_file(vfs_of(request), handle_of(request, info));
    reply_result(request, 0);
}
