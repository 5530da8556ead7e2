/* Reading, writing and syncing open sink files. */
#include "vfs/sink/private.h"

#include "fuse/caller.h"
#include "fuse/loop.h"
#include "sink/namespace/entry.h"
#include "vfs/sink/journaling.h"

void sink_on_read(fuse_req_t request, fuse_ino_t id UNUSED, size_t size, off_t offset,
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

ssize_t sink_write_bytes(fuse_req_t request, const struct fuse_file_info *info, const char *bytes,
                         size_t size, off_t offset)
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

void sink_on_write(fuse_req_t request, fuse_ino_t id UNUSED, const char *bytes, size_t size,
                   off_t offset, struct fuse_file_info *info)
{
    reply_written(request, sink_write_bytes(request, info, bytes, size, offset));
}

void sink_on_flush(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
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

void sink_on_fsync(fuse_req_t request, fuse_ino_t id, int data_only UNUSED,
                   struct fuse_file_info *info)
{
    int result = await_journals(request, sink_entry_of(request, id), true);
    reply_result(request, result < 0 ? result : entry_sync(handle_of(request, info)->stream));
}

void sink_on_fsyncdir(fuse_req_t request, fuse_ino_t id UNUSED, int data_only UNUSED,
                      struct fuse_file_info *info UNUSED)
{
    reply_result(request, sink_sync_names(vfs_of(request)->sink));
}

void sink_on_fallocate(fuse_req_t request, fuse_ino_t id UNUSED, int mode UNUSED,
                       off_t offset UNUSED, off_t length UNUSED, struct fuse_file_info *info UNUSED)
{
    reply_result(request, -EOPNOTSUPP);
}

void sink_on_lseek(fuse_req_t request, fuse_ino_t id UNUSED, off_t offset UNUSED, int whence UNUSED,
                   struct fuse_file_info *info UNUSED)
{
    reply_result(request, -EINVAL);
}
