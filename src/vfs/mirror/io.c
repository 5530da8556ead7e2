/* Reading and writing. */
#include "vfs/mirror/mirror.h"

#include <sys/uio.h>
#include <unistd.h>

#include "fuse/loop.h"
#include "vfs/mirror/counted_reads.h"
#include "vfs/sink/operations.h"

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
    (void)fuse_reply_data(request, &from, 0);
}

/* The bytes wait in a pipe, because a read counts after it has succeeded and before its caller goes
 * on. False if it has to be done by copying. */
static bool splice_and_count(fuse_req_t request, const struct handle *handle,
                             const struct source_file *file, size_t size, off_t offset)
{
    int64_t wanted = MIN((int64_t)size, file->status.stat.st_size - offset);
    const int *ends = wanted < SMALLEST_SPLICE ? NULL : loop_pipe((size_t)wanted);
    if (!ends || splice(handle->fd, &(off_t){offset}, ends[1], NULL, (size_t)wanted,
                        SPLICE_F_NONBLOCK) != wanted)
        return false;
    count_read(filesystem_of(request), handle, file, offset, NULL, wanted);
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
    ssize_t got = result < 0 ? result : pread_all(handle->fd, loop_scratch(), size, offset);
    if (got >= 0)
        count_read(filesystem_of(request), handle, &file, offset, loop_scratch(), got);
    reply_bytes(request, loop_scratch(), got);
}

void tree_read(fuse_req_t request, fuse_ino_t id UNUSED, size_t size, off_t offset,
               struct fuse_file_info *info)
{
    struct handle *handle = handle_of(info);
    size = MIN(size, LARGEST_TRANSFER);
    /* Reads for the page cache come with no owner. */
    if (handle->counts_reads && info->lock_owner != 0)
        read_and_count(request, handle, size, offset);
    else if (handle->counts_reads && !admit_cache_read(request, handle, offset, size))
        reply_result(request, -EAGAIN);
    else if (size >= SMALLEST_SPLICE)
        reply_spliced(request, handle->fd, size, offset);
    else
        reply_bytes(request, loop_scratch(), pread_all(handle->fd, loop_scratch(), size, offset));
}

/* Leaves the thread acting for the writer. Switching back and forth costs half as much as a small
 * write, so the loop resumes only when another kind of request comes. */
static ssize_t write_bytes(fuse_req_t request, const struct fuse_file_info *info, const char *bytes,
                           size_t size, off_t offset)
{
    const struct handle *handle = handle_of(info);
    /* The pages of a mapping are written back in no one's name. */
    int result =
        info->writepage ? credentials_write_as(handle->uid, handle->gid) : write_as_caller(request);
    if (result < 0)
        return result;
    /* At the source's own end, which others may have moved since the kernel last looked. */
    int flags = (info->flags & O_APPEND) && !info->writepage ? RWF_APPEND : 0;
    ssize_t written = pwritev2(handle->fd, &(struct iovec){(void *)bytes, size}, 1, offset, flags);
    return written < 0 ? last_error() : written;
}

void tree_write(fuse_req_t request, fuse_ino_t id UNUSED, const char *bytes, size_t size,
                off_t offset, struct fuse_file_info *info)
{
    reply_written(request, write_bytes(request, info, bytes, size, offset));
}

void tree_fsync(fuse_req_t request, fuse_ino_t id UNUSED, int data_only,
                struct fuse_file_info *info)
{
    int fd = handle_of(info)->fd;
    reply_result(request, checked(data_only ? fdatasync(fd) : fsync(fd)));
}

void tree_fallocate(fuse_req_t request, fuse_ino_t id UNUSED, int mode, off_t offset, off_t length,
                    struct fuse_file_info *info)
{
    int result = write_as_caller(request);
    if (result == 0)
        result = checked(fallocate(handle_of(info)->fd, mode, offset, length));
    credentials_resume();
    reply_result(request, result);
}

void tree_lseek(fuse_req_t request, fuse_ino_t id UNUSED, off_t offset, int whence,
                struct fuse_file_info *info)
{
    const struct handle *handle = handle_of(info);
    struct source_file file;
    bool counts = handle->counts_reads && whence == SEEK_DATA && prepare_read(handle, &file) == 0;
    off_t found = lseek(handle->fd, offset, whence);
    int result = checked(found);
    /* cp does not read holes; being told where one ends is as good. */
    off_t hole_end = result == -ENXIO && counts ? file.status.stat.st_size : found;
    if (counts && hole_end > offset)
        count_read(filesystem_of(request), handle, &file, offset, NULL, hole_end - offset);
    if (result < 0)
        reply_result(request, result);
    else
        (void)fuse_reply_lseek(request, found);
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

void tree_copy_file_range(fuse_req_t request, fuse_ino_t from_id, off_t from_offset,
                          struct fuse_file_info *from, fuse_ino_t to_id, off_t to_offset,
                          struct fuse_file_info *to, size_t size, int flags UNUSED)
{
    const struct handle *source = handle_of(from);
    if (is_sink_id(from_id) || (!source->counts_reads && !is_sink_id(to_id))) {
        reply_written(request, is_sink_id(from_id)
                                   ? -EOPNOTSUPP
                                   : copy_within_source(request, source->fd, from_offset,
                                                        handle_of(to)->fd, to_offset, size));
        return;
    }
    struct source_file file;
    char *bytes = loop_scratch();
    int result = prepare_read(source, &file);
    ssize_t copied = result < 0
                         ? result
                         : pread_all(source->fd, bytes, MIN(size, LARGEST_TRANSFER), from_offset);
    if (copied > 0)
        copied = is_sink_id(to_id) ? write_to_sink(to, bytes, (size_t)copied, to_offset)
                                   : write_bytes(request, to, bytes, (size_t)copied, to_offset);
    credentials_resume();
    if (source->counts_reads && copied >= 0)
        count_read(filesystem_of(request), source, &file, from_offset, bytes, copied);
    reply_written(request, copied);
}
