#include "vfs/mirror/counted_reads.h"

#include <unistd.h>

#include "fuse/caller.h"

int prepare_read(const struct handle *handle, struct source_file *file)
{
    *file = (struct source_file){.path = "", .directory = -1, .fd = handle->fd, .readable = true};
    return file_status_at(handle->fd, "", &file->status);
}

void count_read(struct filesystem *fs, const struct handle *handle, const struct source_file *file,
                off_t offset, const char *bytes, int64_t size)
{
    if (file->status.stat.st_nlink == 0 ||
        !completion_note_read(fs->completion, file, offset, bytes, size))
        return;
    AUTO_FREE char *path = nodes_path(fs->nodes, handle->node);
    completion_note_change(fs->completion, path);
}

bool admit_cache_read(fuse_req_t request, struct handle *handle, off_t offset, size_t size)
{
    struct cache_reads *reads = &handle->cache_reads;
    struct source_file file;
    int64_t start = 0;
    int64_t end = 0;
    int64_t from = reads->spliced_from;
    bool new_run = offset == 0 || offset != reads->next;
    if (new_run)
        reads->spliced_from = from = caller_is_splicing(request, &start, &end) ? start : -1;
    reads->next = offset + (int64_t)size;
    if (from < 0 || prepare_read(handle, &file) < 0 || reads->next < file.status.stat.st_size ||
        (!new_run && !caller_is_splicing(request, &start, &end)))
        return true;

    /* What comes a second time is no read-ahead, and refusing it would fail the program. */
    bool may_be_ahead = size > (size_t)getpagesize() || offset >= end;
    if (may_be_ahead && atomic_exchange(&reads->refused_end, reads->next) != reads->next) {
        reads->next = offset;
        return false;
    }
    /* The kernel hands over no more than the size that it was last told. */
    end = MIN(end, file.status.stat.st_size);
    if (end > MAX(from, offset) && handle->node->reported == status_stamp(&file.status.stat))
        count_read(filesystem_of(request), handle, &file, from, NULL, end - from);
    return true;
}
