#include "mount/fuse/reply.h"

#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/assert.h"
#include "base/time/timespec.h"
#include "mount/fuse/protocol.h"

fuse_req_t answering(fuse_req_t request)
{
    ((struct connection *)fuse_req_userdata(request))->replies++;
    return request;
}

/* A killed process gets no more page faults served, and the kernel would then fail the request that
 * it is copying the reply for. */
static void touch_pages(const volatile char *bytes, size_t size)
{
    const size_t smallest_page = 4096;
    for (size_t at = 0; at < size; at += smallest_page - (uintptr_t)(bytes + at) % smallest_page)
        (void)bytes[at];
}

static int send_bytes(fuse_req_t request, const void *bytes, size_t size)
{
    touch_pages(bytes, size);
    return fuse_reply_buf(answering(request), bytes, size);
}

void reply_result(fuse_req_t request, int result)
{
    if (result == PARKED)
        fuse_reply_none(request); /* libfuse forgets it, and the kernel hears nothing */
    else
        (void)fuse_reply_err(answering(request), result < 0 ? -result : 0);
}

void reply_value(fuse_req_t request, size_t size, int result, struct slice value)
{
    if (result < 0 || (size > 0 && value.size > size))
        reply_result(request, result < 0 ? result : -ERANGE);
    else if (size == 0)
        (void)fuse_reply_xattr(answering(request), value.size);
    else
        (void)send_bytes(request, value.data, value.size);
}

void reply_written(fuse_req_t request, ssize_t result)
{
    if (result < 0)
        reply_result(request, (int)result);
    else
        (void)fuse_reply_write(answering(request), (size_t)result);
}

void reply_bytes(fuse_req_t request, const char *bytes, ssize_t size)
{
    if (size < 0)
        reply_result(request, (int)size);
    else
        (void)send_bytes(request, bytes, (size_t)size);
}

static struct protocol_time time_of(struct timespec time)
{
    return (struct protocol_time){time.tv_sec, (uint32_t)time.tv_nsec, 0};
}

void reply_attributes_and_birth(fuse_req_t request, const struct stat *status, int64_t birth_ns,
                                double seconds)
{
    if (request_opcode() != PROTOCOL_STATX) {
        (void)fuse_reply_attr(answering(request), status, seconds);
        return;
    }
    const struct timespec valid = timespec_of_ns((int64_t)(seconds * NS_PER_SECOND));
    const struct protocol_statx_out answer = {.valid_seconds = (uint64_t)valid.tv_sec,
                                              .valid_nanoseconds = (uint32_t)valid.tv_nsec,
                                              .mask =
                                                  STATX_BASIC_STATS | (birth_ns ? STATX_BTIME : 0),
                                              .block_size = (uint32_t)status->st_blksize,
                                              .links = (uint32_t)status->st_nlink,
                                              .uid = status->st_uid,
                                              .gid = status->st_gid,
                                              .mode = (uint16_t)status->st_mode,
                                              .inode = status->st_ino,
                                              .size = (uint64_t)status->st_size,
                                              .blocks = (uint64_t)status->st_blocks,
                                              .accessed = time_of(status->st_atim),
                                              .born = time_of(timespec_of_ns(birth_ns)),
                                              .changed = time_of(status->st_ctim),
                                              .modified = time_of(status->st_mtim),
                                              .special_major = major(status->st_rdev),
                                              .special_minor = minor(status->st_rdev)};
    (void)send_bytes(request, &answer, sizeof answer);
}

void reply_attributes(fuse_req_t request, const struct stat *status, double seconds)
{
    reply_attributes_and_birth(request, status, 0, seconds);
}

bool page_add(struct page *page, const char *name, const struct fuse_entry_param *entry, off_t next)
{
    char *end = page->bytes + page->size;
    size_t room = page->room - page->size;
    size_t size = page->plus
                      ? fuse_add_direntry_plus(page->request, end, room, name, entry, next)
                      : fuse_add_direntry(page->request, end, room, name, &entry->attr, next);
    if (size <= room)
        page->size += size;
    return size <= room;
}

static struct protocol_open_out describe_open(const struct fuse_file_info *info, int backing_id)
{
    uint32_t flags = info->direct_io ? FOPEN_DIRECT_IO : 0;
    /* The kernel refuses the others together with passthrough. */
    if (backing_id > 0)
        return (struct protocol_open_out){info->fh, flags | PROTOCOL_OPEN_PASSTHROUGH, backing_id};
    flags |= info->keep_cache ? FOPEN_KEEP_CACHE : 0;
    flags |= info->cache_readdir ? FOPEN_CACHE_DIR : 0;
    flags |= info->nonseekable ? FOPEN_NONSEEKABLE : 0;
    return (struct protocol_open_out){info->fh, flags, 0};
}

int reply_open(fuse_req_t request, const struct fuse_file_info *info, int backing_id)
{
    struct protocol_open_out opened = describe_open(info, backing_id);
    return send_bytes(request, &opened, sizeof opened);
}

int reply_create(fuse_req_t request, const struct fuse_entry_param *entry,
                 const struct fuse_file_info *info, int backing_id)
{
    /* libfuse has no other call that turns an entry into the protocol's form. */
    struct fuse_direntplus listed = {0};
    size_t size = fuse_add_direntry_plus(request, (char *)&listed, sizeof listed, "", entry, 0);
    ASSERT(size == sizeof listed);
    struct {
        struct fuse_entry_out entry;
        struct protocol_open_out opened;
    } created = {listed.entry_out, describe_open(info, backing_id)};
    return send_bytes(request, &created, sizeof created);
}
