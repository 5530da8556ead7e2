#include "mount/common/counted_reads.h"

#include <unistd.h>

#include "mount/fuse/caller.h"

/* A handle's unbroken run of reads for the page cache. */
struct cache_reads {
    _Atomic int64_t next;         /* where it goes on */
    _Atomic int64_t spliced_from; /* where its sendfile or splice began; negative for mmap */
    _Atomic int64_t first_count;  /* how much that call asked for */
    _Atomic int64_t refused_end;  /* of the last read that was refused */
};

struct cache_reads *cache_reads_new(void)
{
    return NEW(struct cache_reads);
}

int prepare_read(const struct handle *handle, struct source_file *file)
{
    *file =
        (struct source_file){.path = "", .directory = -1, .fd = handle->slot->fd, .readable = true};
    return file_status_at(handle->slot->fd, "", &file->status);
}

void count_read(struct vfs *vfs, const struct handle *handle, const struct source_file *file,
                off_t offset, const char *bytes, int64_t size)
{
    if (file->status.stat.st_nlink == 0 ||
        !completion_note_read(vfs->completion, file, offset, bytes, size))
        return;
    AUTO_FREE char *path = nodes_path(vfs->nodes, handle->node);
    completion_note_change(vfs->completion, path);
}

/* A call that names its start by a pointer shows it only to the page, by its first read. One that
 * asks for exactly what is unread is taken to resume at the file's offset. */
static int64_t find_start(struct vfs *vfs, const struct source_file *file,
                          const struct splice_call *call, off_t offset)
{
    if (call->start >= 0)
        return call->start;
    int64_t resumed = file->status.stat.st_size - call->count;
    bool resumes = resumed > offset && resumed < offset + getpagesize() &&
                   catalog_look(completion_catalog(vfs->completion), file).offset == resumed;
    return resumes ? resumed : offset;
}

/* How far a call that needs the page at `offset` is known to go. */
static int64_t find_end(const struct cache_reads *reads, const struct splice_call *call,
                        off_t offset, int64_t file_size)
{
    const int64_t page = getpagesize();
    if (call->start >= 0)
        return call->start + call->count;
    if (reads->spliced_from + reads->first_count >= file_size)
        return file_size;
    /* Pieces of whole pages keep each call at the start of one. */
    bool aligned = reads->spliced_from % page == 0 && reads->first_count % page == 0;
    return aligned ? offset + (call->count - 1) % page + 1 : offset;
}

int admit_cache_read(fuse_req_t request, struct handle *handle, off_t offset, size_t size)
{
    struct cache_reads *reads = handle->cache_reads;
    struct source_file file;
    struct splice_call call = {0};
    const int64_t next = offset + (int64_t)size;
    bool new_run = offset == 0 || offset != reads->next;
    bool readable = prepare_read(handle, &file) == 0;
    bool at_end = readable && next >= file.status.stat.st_size;
    bool asks = readable && (new_run || (at_end && reads->spliced_from >= 0));
    int result = asks ? caller_find_splice(request, &call) : -ENOENT;
    if (result == PARKED)
        return PARKED;
    if (new_run) {
        reads->spliced_from = result < 0 ? -1 : find_start(vfs_of(request), &file, &call, offset);
        reads->first_count = call.count;
    }
    reads->next = next;
    if (result < 0 || !at_end)
        return 0;

    /* What comes a second time is no read-ahead, and refusing it would fail the program. */
    int64_t end = find_end(reads, &call, offset, file.status.stat.st_size);
    bool may_be_ahead = size > (size_t)getpagesize() || offset >= end || call.start < 0;
    if (may_be_ahead && atomic_exchange(&reads->refused_end, next) != next) {
        reads->next = offset;
        return -EAGAIN;
    }
    /* The kernel hands over no more than the size that it was last told. */
    int64_t from = reads->spliced_from;
    end = MIN(end, file.status.stat.st_size);
    if (end > MAX(from, offset) && node_was_reported(handle->node, &file.status.stat))
        count_read(vfs_of(request), handle, &file, from, NULL, end - from);
    return 0;
}
