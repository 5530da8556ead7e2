#include "mount/common/io.h"

#include <unistd.h>

#include "mount/common/counted_reads.h"
#include "mount/fuse/loop.h"

/* Below this, copying is cheaper than splicing. */
enum { SMALLEST_SPLICE = 32768 };

/* `offset` is negative for a pipe. */
static void reply_spliced(fuse_req_t request, int fd, size_t size, off_t offset)
{
    struct fuse_bufvec from = FUSE_BUFVEC_INIT(size);
    from.buf[0] = (struct fuse_buf){.size = size,
                                    .flags = FUSE_BUF_IS_FD | (offset < 0 ? 0 : FUSE_BUF_FD_SEEK),
                                    .fd = fd,
                                    .pos = offset};
    (void)fuse_reply_data(answering(request), &from, 0);
}

/* After a splice that the file's end cuts short, libfuse would try again by copying. */
static bool is_worth_splicing(int fd, size_t size, off_t offset)
{
    struct stat status;
    return size >= SMALLEST_SPLICE && fstat(fd, &status) == 0 &&
           status.st_size - offset >= (off_t)size;
}

/* The bytes wait in a pipe, because a read counts after it has succeeded and before its caller goes
 * on. False if it has to be done by copying. */
static bool splice_and_count(fuse_req_t request, const struct handle *handle,
                             const struct source_file *file, size_t size, off_t offset)
{
    int64_t wanted = MIN((int64_t)size, file->status.stat.st_size - offset);
    const int *ends = wanted < SMALLEST_SPLICE ? NULL : loop_pipe((size_t)wanted);
    if (!ends || splice(handle->slot->fd, &(off_t){offset}, ends[1], NULL, (size_t)wanted,
                        SPLICE_F_NONBLOCK) != wanted)
        return false;
    count_read(vfs_of(request), handle, file, offset, NULL, wanted);
    reply_spliced(request, ends[0], (size_t)wanted, -1);
    return true;
}

static void read_and_count(fuse_req_t request, const struct handle *handle, size_t size,
                           off_t offset)
{
    struct source_file file;
    int result = prepare_read(handle, &file);
    if (result == 0 && splice_and_count(request, handle, &file, size, offset))
        return;
    ssize_t got = result < 0 ? result : pread_all(handle->slot->fd, loop_scratch(), size, offset);
    if (got >= 0)
        count_read(vfs_of(request), handle, &file, offset, loop_scratch(), got);
    reply_bytes(request, loop_scratch(), got);
}

void source_read(fuse_req_t request, fuse_ino_t id UNUSED, size_t size, off_t offset,
                 struct fuse_file_info *info)
{
    struct handle *handle = handle_of(request, info);
    size = MIN(size, LARGEST_TRANSFER);
    /* Reads for the page cache come with no owner. */
    bool for_cache = info->lock_owner == 0;
    int result = handle->slot->counts_reads && for_cache
                     ? admit_cache_read(request, handle, offset, size)
                     : 0;
    if (handle->slot->counts_reads && !for_cache)
        read_and_count(request, handle, size, offset);
    else if (result < 0)
        reply_result(request, result);
    else if (is_worth_splicing(handle->slot->fd, size, offset))
        reply_spliced(request, handle->slot->fd, size, offset);
    else
        reply_bytes(request, loop_scratch(),
                    pread_all(handle->slot->fd, loop_scratch(), size, offset));
}

void source_fsync(fuse_req_t request, fuse_ino_t id UNUSED, int data_only,
                  struct fuse_file_info *info)
{
    int fd = handle_of(request, info)->slot->fd;
    reply_result(request, checked(data_only ? fdatasync(fd) : fsync(fd)));
}

void source_lseek(fuse_req_t request, fuse_ino_t id UNUSED, off_t offset, int whence,
                  struct fuse_file_info *info)
{
    const struct handle *handle = handle_of(request, info);
    struct source_file file;
    bool counts =
        handle->slot->counts_reads && whence == SEEK_DATA && prepare_read(handle, &file) == 0;
    off_t found = lseek(handle->slot->fd, offset, whence);
    int result = checked(found);
    /* cp does not read holes; being told where one ends is as good. */
    off_t hole_end = result == -ENXIO && counts ? file.status.stat.st_size : found;
    if (counts && hole_end > offset)
        count_read(vfs_of(request), handle, &file, offset, NULL, hole_end - offset);
    if (result < 0)
        reply_result(request, result);
    else
        (void)fuse_reply_lseek(answering(request), found);
}

static ssize_t copy_within_source(fuse_req_t request, int from, off_t from_offset, int to,
                                  off_t to_offset, size_t size)
{
    const size_t largest_reply = 1U << 30;
    int result = write_as_caller(request);
    if (result < 0)
        return result;
    ssize_t copied =
        copy_file_range(from, &from_offset, to, &to_offset, MIN(size, largest_reply), 0);
    credentials_resume();
    return copied < 0 ? last_error() : copied;
}

/* For reads that count, and for the sink. */
static ssize_t copy_through_memory(fuse_req_t request, const struct handle *from, off_t from_offset,
                                   const struct fuse_file_info *to, off_t to_offset, size_t size)
{
    struct vfs *vfs = vfs_of(request);
    const struct area *target = area_of(vfs, handle_of(request, to)->node);
    struct source_file file;
    char *bytes = loop_scratch();
    int result = target->write ? prepare_read(from, &file) : -EBADF;
    if (result < 0)
        return result;
    /* The sink would take a repeat for done, though the file has grown since. */
    uint64_t wanted = MIN(size, LARGEST_TRANSFER);
    request_recall(&wanted, sizeof wanted);
    ssize_t copied = pread_all(from->slot->fd, bytes, wanted, from_offset);
    if (copied > 0)
        request_note(&(uint64_t){(uint64_t)copied}, sizeof wanted);
    if (copied > 0)
        copied = target->write(request, to, bytes, (size_t)copied, to_offset);
    credentials_resume();
    if (from->slot->counts_reads && copied >= 0)
        count_read(vfs, from, &file, from_offset, bytes, copied);
    return copied;
}

void source_copy_file_range(fuse_req_t request, fuse_ino_t from_id UNUSED, off_t from_offset,
                            struct fuse_file_info *from, fuse_ino_t to_id UNUSED, off_t to_offset,
                            struct fuse_file_info *to, size_t size, int flags UNUSED)
{
    const struct handle *source = handle_of(request, from);
    const struct handle_slot *target = handle_of(request, to)->slot;
    if (source->slot->counts_reads || target->kind != HANDLE_FILE)
        reply_written(request,
                      copy_through_memory(request, source, from_offset, to, to_offset, size));
    else
        reply_written(request, copy_within_source(request, source->slot->fd, from_offset,
                                                  target->fd, to_offset, size));
}
