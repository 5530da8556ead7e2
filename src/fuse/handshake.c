#include "fuse/handshake.h"

#include <limits.h>
#include <sys/ioctl.h>
#include <sys/statvfs.h>
#include <sys/uio.h>
#include <unistd.h>

#include "os/credentials.h"
#include "os/log.h"

/* From the kernel's protocol, which is newer than some headers. */
#define PROTOCOL_STATX 52
#define PROTOCOL_KILLPRIV_V2 (UINT64_C(1) << 28)
#define PROTOCOL_EXTENDED_FLAGS (UINT64_C(1) << 30)
#define PROTOCOL_DIRECT_IO_ALLOW_MMAP (UINT64_C(1) << 36)

/* The words of the handshake's request and reply that hold the flags. */
enum { FLAGS_WORD = 3, REQUEST_MORE_FLAGS_WORD = 4, REPLY_MORE_FLAGS_WORD = 8 };

/* So that a close never queues behind others, and is seen before what its process does next. */
enum { MOST_BACKGROUND_REQUESTS = 4096 };

static void note_offer(struct connection *connection, const struct fuse_in_header *request)
{
    const uint32_t *words = (const uint32_t *)(request + 1);

    connection->offered = words[FLAGS_WORD];
    if (connection->offered & PROTOCOL_EXTENDED_FLAGS)
        connection->offered |= (uint64_t)words[REQUEST_MORE_FLAGS_WORD] << 32;
    connection->maps_direct_files = (connection->offered & PROTOCOL_DIRECT_IO_ALLOW_MMAP) != 0;
}

void handshake_screen(struct connection *connection, struct fuse_in_header *request)
{
    if (request->opcode == FUSE_INIT) {
        note_offer(connection, request);
        memcpy(connection->slot->greeting, request,
               MIN(request->len, sizeof connection->slot->greeting));
    }
    /* Some builds of libfuse 3.18 never answer this one. All say ENOSYS to a kind that does not
     * exist, and the kernel then uses getattr. */
    if (request->opcode == PROTOCOL_STATX)
        request->opcode = 0;
}

/* A killed process gets no more page faults served, and the kernel would then fail the request that
 * it is copying the reply for. */
static void touch_pages(const struct iovec *parts, int count)
{
    const size_t smallest_page = 4096;
    for (int i = 0; i < count; i++) {
        const volatile char *bytes = parts[i].iov_base;
        for (size_t at = 0; at < parts[i].iov_len;
             at += smallest_page - (uintptr_t)(bytes + at) % smallest_page)
            (void)bytes[at];
    }
}

/* Adds two flags to the reply. The first lets readers in the mirror use mmap; the second saves the
 * kernel asking for security.capability before each write. */
static ssize_t send_reply(int fd, struct iovec *parts, int count, void *context)
{
    struct connection *connection = context;
    if (!connection->ready && connection->slot->agreed) {
        connection->greeted = connection->ready = count == 2;
        return ((const struct fuse_out_header *)parts[0].iov_base)->len; /* the kernel has had it */
    }
    bool greets = !connection->ready && count == 2 &&
                  parts[1].iov_len > REPLY_MORE_FLAGS_WORD * sizeof(uint32_t);
    if (greets) {
        uint64_t added = connection->offered & (PROTOCOL_DIRECT_IO_ALLOW_MMAP |
                                                PROTOCOL_KILLPRIV_V2 | PROTOCOL_EXTENDED_FLAGS);
        uint32_t *words = parts[1].iov_base;
        words[FLAGS_WORD] |= (uint32_t)added;
        words[REPLY_MORE_FLAGS_WORD] |= (uint32_t)(added >> 32);
        connection->slot->agreed = true;
        connection->ready = true;
    }
    touch_pages(parts, count);
    connection->replies++;
    ssize_t sent = writev(fd, parts, count);
    if (greets && sent >= 0)
        connection->greeted = true;
    return sent;
}

static ssize_t receive(int fd, void *buffer, size_t size, void *context UNUSED)
{
    return read(fd, buffer, size);
}

static ssize_t send_spliced(int from, off_t *from_offset, int to, off_t *to_offset, size_t size,
                            unsigned flags, void *context)
{
    ((struct connection *)context)->replies++;
    return splice(from, from_offset, to, to_offset, size, flags);
}

int handshake_install(struct connection *connection)
{
    static const struct fuse_custom_io io = {
        .writev = send_reply, .read = receive, .splice_send = send_spliced};
    struct connection_slot *slot = connection->slot;
    int result = fuse_session_custom_io(connection->session, &io, slot->device);
    if (result < 0 || !slot->agreed)
        return result;
    /* libfuse serves nothing until it has been greeted. */
    struct fuse_in_header *greeting = (void *)slot->greeting;
    note_offer(connection, greeting);
    fuse_session_process_buf(
        connection->session,
        &(struct fuse_buf){.size = MIN(greeting->len, sizeof slot->greeting), .mem = greeting});
    return connection->ready ? 0 : -EPROTO;
}

/* The kernel's requests, made directly because libfuse prints every refusal. */
struct backing_map {
    int32_t fd;
    uint32_t flags;
    uint64_t padding;
};
#define BACKING_OPEN _IOW(229, 1, struct backing_map)
#define BACKING_CLOSE _IOW(229, 2, uint32_t)

/* ENOENT is for an id that the last server has released already. */
void handshake_release_backing(void *context, int backing_id)
{
    const struct connection *connection = context;
    if (ioctl(connection->slot->device, BACKING_CLOSE, &backing_id) < 0 && errno != ENOENT)
        log_warning("cannot release a passthrough file: %s", error_text(last_error()));
}

/* The kernel gives out ids in rising order, and they are asked for one at a time. */
void handshake_release_lost_backing(struct connection *connection, const struct nodes *nodes)
{
    if (!connection->slot->passthrough)
        return;
    int last = connection->slot->last_backing_id;
    if (last > 0 && !nodes_use_backing(nodes, last))
        handshake_release_backing(connection, last);
    if (!nodes_use_backing(nodes, last % INT_MAX + 1))
        handshake_release_backing(connection, last % INT_MAX + 1);
}

#ifdef FUSE_CAP_PASSTHROUGH

static unsigned want_passthrough(struct connection *connection, const struct fuse_conn_info *terms)
{
    if (!connection->slot->agreed)
        connection->slot->passthrough = connection->allow_passthrough && geteuid() == 0 &&
                                        (terms->capable & FUSE_CAP_PASSTHROUGH);
    return connection->slot->passthrough ? FUSE_CAP_PASSTHROUGH : 0;
}

struct backing_request {
    struct connection *connection;
    int fd;
};

static int register_backing(void *context)
{
    const struct backing_request *wanted = context;
    struct connection *connection = wanted->connection;
    /* The kernel writes with the credentials of this moment, for whoever opens the file later or
     * inherits a descriptor. So they are never root's. */
    const unsigned nobody = 65534;
    if (!connection->slot->passthrough || credentials_write_as(nobody, nobody) < 0)
        return 0;
    int id = checked_fd(ioctl(fuse_session_fd(connection->session), BACKING_OPEN,
                              &(struct backing_map){.fd = wanted->fd}));
    credentials_resume();
    if (id > 0)
        connection->slot->last_backing_id = id;
    if (id == -EPERM || id == -ELOOP || id == -EOPNOTSUPP)
        connection->slot->passthrough = false; /* no CAP_SYS_ADMIN, or a source such as overlayfs */
    return MAX(id, 0);
}

static bool use_passthrough(struct connection *connection, struct nodes *nodes,
                            const struct handle *handle, struct fuse_file_info *info)
{

    info->backing_id = nodes_backing_id(nodes, handle->node, register_backing,
                                        &(struct backing_request){connection, handle->slot->fd});
    return info->backing_id > 0;
}

#else

static unsigned want_passthrough(struct connection *connection UNUSED,
                                 const struct fuse_conn_info *terms UNUSED)
{
    return 0;
}

static bool use_passthrough(struct connection *connection UNUSED, struct nodes *nodes UNUSED,
                            const struct handle *handle UNUSED, struct fuse_file_info *info UNUSED)
{
    return false;
}

#endif

void handshake_negotiate(void *context, struct fuse_conn_info *terms)
{
    struct connection *connection = context;
    /* No asynchronous reads: to be counted, they must arrive in order and while the caller waits.
     */
    unsigned wanted = FUSE_CAP_POSIX_LOCKS | FUSE_CAP_FLOCK_LOCKS | FUSE_CAP_ATOMIC_O_TRUNC |
                      FUSE_CAP_DONT_MASK | FUSE_CAP_SPLICE_WRITE | FUSE_CAP_READDIRPLUS |
                      FUSE_CAP_PARALLEL_DIROPS | FUSE_CAP_POSIX_ACL;
    /* Only an older kernel has to cache files that may change while they are open. */
    if (!connection->maps_direct_files)
        wanted |= FUSE_CAP_AUTO_INVAL_DATA;
    terms->want = (wanted & terms->capable) | want_passthrough(connection, terms);
    terms->max_write = MIN(terms->max_write, LARGEST_TRANSFER);
    terms->max_read = connection->max_read;
    terms->max_background = MOST_BACKGROUND_REQUESTS;
}

/* Root's reserved blocks are out of passthrough's reach. */
static bool may_need_reserve(const struct handle *handle)
{
    struct statvfs disk;
    return handle->slot->writes && handle->slot->uid == 0 &&
           fstatvfs(handle->slot->fd, &disk) == 0 && disk.f_bavail < disk.f_bfree - disk.f_bavail;
}

void handshake_offer_passthrough(struct connection *connection, struct nodes *nodes,
                                 const struct handle *handle, struct fuse_file_info *info)
{
    /* With passthrough as well, reads still come here, and only mmap goes to the source. */
    if (!use_passthrough(connection, nodes, handle, info))
        return;
    info->direct_io = handle->slot->counts_reads || may_need_reserve(handle);
    info->keep_cache = false;
}
