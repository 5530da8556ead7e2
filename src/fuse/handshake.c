#include "fuse/handshake.h"

#include <sys/ioctl.h>
#include <sys/statvfs.h>
#include <sys/uio.h>
#include <unistd.h>

#include "os/credentials.h"

/* From the kernel's protocol, which is newer than some headers. */
#define PROTOCOL_STATX 52
#define PROTOCOL_KILLPRIV_V2 (UINT64_C(1) << 28)
#define PROTOCOL_EXTENDED_FLAGS (UINT64_C(1) << 30)
#define PROTOCOL_DIRECT_IO_ALLOW_MMAP (UINT64_C(1) << 36)

/* The words of the handshake's request and reply that hold the flags. */
enum { FLAGS_WORD = 3, REQUEST_MORE_FLAGS_WORD = 4, REPLY_MORE_FLAGS_WORD = 8 };

/* So that a close never queues behind others, and is seen before what its process does next. */
enum { MOST_BACKGROUND_REQUESTS = 4096 };

/* A larger file in the view is read past the page cache. Filling a second cache beside the source's
 * halves the speed of the first read, and such a file is seldom read twice. */
enum { LARGEST_CACHED = 16 * 1024 * 1024 };

static void note_offer(struct filesystem *fs, const struct fuse_in_header *request)
{
    const uint32_t *words = (const uint32_t *)(request + 1);
    struct features *features = &fs->features;
    features->offered = words[FLAGS_WORD];
    if (features->offered & PROTOCOL_EXTENDED_FLAGS)
        features->offered |= (uint64_t)words[REQUEST_MORE_FLAGS_WORD] << 32;
    features->maps_direct_files = (features->offered & PROTOCOL_DIRECT_IO_ALLOW_MMAP) != 0;
}

void features_screen(struct filesystem *fs, struct fuse_in_header *request)
{
    if (request->opcode == FUSE_INIT)
        note_offer(fs, request);
    /* Some builds of libfuse 3.18 never answer this one. All say ENOSYS to a kind that does not
     * exist, and the kernel then uses getattr. */
    if (request->opcode == PROTOCOL_STATX)
        request->opcode = 0;
}

/* Adds two flags to the reply. The first lets readers in the mirror use mmap; the second saves the
 * kernel asking for security.capability before each write. */
static ssize_t send_reply(int fd, struct iovec *parts, int count, void *filesystem)
{
    struct features *features = &((struct filesystem *)filesystem)->features;
    if (!features->ready && count == 2 &&
        parts[1].iov_len > REPLY_MORE_FLAGS_WORD * sizeof(uint32_t)) {
        uint64_t added = features->offered & (PROTOCOL_DIRECT_IO_ALLOW_MMAP | PROTOCOL_KILLPRIV_V2 |
                                              PROTOCOL_EXTENDED_FLAGS);
        uint32_t *words = parts[1].iov_base;
        words[FLAGS_WORD] |= (uint32_t)added;
        words[REPLY_MORE_FLAGS_WORD] |= (uint32_t)(added >> 32);
        features->ready = true;
    }
    return writev(fd, parts, count);
}

static ssize_t receive(int fd, void *buffer, size_t size, void *filesystem UNUSED)
{
    return read(fd, buffer, size);
}

static ssize_t send_spliced(int from, off_t *from_offset, int to, off_t *to_offset, size_t size,
                            unsigned flags, void *filesystem UNUSED)
{
    return splice(from, from_offset, to, to_offset, size, flags);
}

int features_install(struct filesystem *fs)
{
    static const struct fuse_custom_io io = {
        .writev = send_reply, .read = receive, .splice_send = send_spliced};
    return fuse_session_custom_io(fs->session, &io, fuse_session_fd(fs->session));
}

#ifdef FUSE_CAP_PASSTHROUGH

static unsigned want_passthrough(struct filesystem *fs, const struct fuse_conn_info *connection)
{
    fs->features.passthrough = fs->options.allow_passthrough && geteuid() == 0 &&
                               (connection->capable & FUSE_CAP_PASSTHROUGH);
    return fs->features.passthrough ? FUSE_CAP_PASSTHROUGH : 0;
}

/* The kernel's requests, made directly because libfuse prints every refusal. */
struct backing_map {
    int32_t fd;
    uint32_t flags;
    uint64_t padding;
};
#define BACKING_OPEN _IOW(229, 1, struct backing_map)
#define BACKING_CLOSE _IOW(229, 2, uint32_t)

struct backing_request {
    struct filesystem *fs;
    int fd;
};

static int register_backing(void *context)
{
    const struct backing_request *wanted = context;
    struct filesystem *fs = wanted->fs;
    /* The kernel writes with the credentials of this moment, for whoever opens the file later or
     * inherits a descriptor. So they are never root's. */
    const unsigned nobody = 65534;
    if (!fs->features.passthrough || credentials_write_as(nobody, nobody) < 0)
        return 0;
    int id = checked_fd(
        ioctl(fuse_session_fd(fs->session), BACKING_OPEN, &(struct backing_map){.fd = wanted->fd}));
    credentials_resume();
    if (id == -EPERM || id == -ELOOP || id == -EOPNOTSUPP)
        fs->features.passthrough = false; /* no CAP_SYS_ADMIN, or a source such as overlayfs */
    return MAX(id, 0);
}

static bool use_passthrough(fuse_req_t request, const struct handle *handle,
                            struct fuse_file_info *info)
{
    struct filesystem *fs = filesystem_of(request);
    info->backing_id = nodes_backing_id(fs->nodes, handle->node, register_backing,
                                        &(struct backing_request){fs, handle->fd});
    return info->backing_id > 0;
}

void features_release_backing(struct filesystem *fs, int backing_id)
{
    if (backing_id > 0 && ioctl(fuse_session_fd(fs->session), BACKING_CLOSE, &backing_id) < 0)
        log_warning("cannot release a passthrough file: %s", error_text(last_error()));
}

#else

static unsigned want_passthrough(struct filesystem *fs UNUSED,
                                 const struct fuse_conn_info *connection UNUSED)
{
    return 0;
}

static bool use_passthrough(fuse_req_t request UNUSED, const struct handle *handle UNUSED,
                            struct fuse_file_info *info UNUSED)
{
    return false;
}

void features_release_backing(struct filesystem *fs UNUSED, int backing_id UNUSED)
{
}

#endif

void features_negotiate(void *filesystem, struct fuse_conn_info *connection)
{
    struct filesystem *fs = filesystem;
    /* No asynchronous reads: to be counted, they must arrive in order and while the caller waits.
     */
    unsigned wanted = FUSE_CAP_POSIX_LOCKS | FUSE_CAP_FLOCK_LOCKS | FUSE_CAP_ATOMIC_O_TRUNC |
                      FUSE_CAP_DONT_MASK | FUSE_CAP_SPLICE_WRITE | FUSE_CAP_READDIRPLUS |
                      FUSE_CAP_PARALLEL_DIROPS | FUSE_CAP_POSIX_ACL;
    /* Only an older kernel has to cache files that may change while they are open. */
    if (!fs->features.maps_direct_files)
        wanted |= FUSE_CAP_AUTO_INVAL_DATA;
    connection->want = (wanted & connection->capable) | want_passthrough(fs, connection);
    connection->max_write = MIN(connection->max_write, LARGEST_TRANSFER);
    connection->max_read = fs->max_read;
    connection->max_background = MOST_BACKGROUND_REQUESTS;
}

/* Root's reserved blocks are out of passthrough's reach. */
static bool may_need_reserve(const struct handle *handle)
{
    struct statvfs disk;
    return handle->writes && handle->uid == 0 && fstatvfs(handle->fd, &disk) == 0 &&
           disk.f_bavail < disk.f_bfree - disk.f_bavail;
}

void features_choose_io(fuse_req_t request, const struct handle *handle, int64_t size,
                        struct fuse_file_info *info)
{
    const struct filesystem *fs = filesystem_of(request);
    /* With passthrough as well, reads still come here, and only mmap goes to the source. */
    if (use_passthrough(request, handle, info)) {
        info->direct_io = handle->counts_reads || may_need_reserve(handle);
        info->keep_cache = false;
    } else if (handle->in_view) {
        info->direct_io = size > LARGEST_CACHED && fs->features.maps_direct_files;
    } else {
        info->direct_io = (info->flags & O_ACCMODE) != O_RDWR || fs->features.maps_direct_files;
    }
}
