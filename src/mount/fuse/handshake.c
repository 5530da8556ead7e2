#include "mount/fuse/handshake.h"

#include <sys/uio.h>
#include <unistd.h>

#include "base/os/files.h"
#include "base/os/log.h"
#include "mount/fuse/protocol.h"

/* So that a close never queues behind others, and is seen before what its process does next. */
enum { MOST_BACKGROUND_REQUESTS = 4096 };

struct answer {
    struct fuse_out_header header;
    struct protocol_init_out info;
};

static uint64_t offered_flags(const struct connection_slot *slot)
{
    struct protocol_init_in row;
    memcpy(&row, (const char *)slot->greeting + sizeof(struct fuse_in_header), sizeof row);
    return row.flags | (row.flags & PROTOCOL_EXTENDED_FLAGS ? (uint64_t)row.flags2 << 32 : 0);
}

/* Given such a path, libfuse mounts nothing, and only writes to that descriptor from then on. */
static int direct_replies(const struct connection *connection, int fd)
{
    AUTO_FREE char *path = xasprintf("/dev/fd/%d", fd);
    return fuse_session_mount(connection->session, path) < 0 ? -EBADF : 0;
}

/* libfuse serves nothing until it has been greeted. Its answer is kept from the kernel. */
static int greet_library(struct connection *connection, struct answer *answer)
{
    struct connection_slot *slot = connection->slot;
    struct fuse_in_header *greeting = (void *)slot->greeting;
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
        return last_error();
    AUTO_CLOSE int reader = ends[0];
    AUTO_CLOSE int writer = ends[1];
    connection->maps_direct_files = (offered_flags(slot) & PROTOCOL_DIRECT_IO_ALLOW_MMAP) != 0;
    int result = direct_replies(connection, writer);
    if (result < 0)
        return result;
    fuse_session_process_buf(
        connection->session,
        &(struct fuse_buf){.size = MIN(greeting->len, sizeof slot->greeting), .mem = greeting});
    result = direct_replies(connection, slot->device);
    if (result < 0)
        return result;
    return read(reader, answer, sizeof *answer) == (ssize_t)sizeof *answer ? 0 : -EPROTO;
}

static void amend(const struct connection_slot *slot, struct protocol_init_out *info)
{
    /* The first lets readers in the mirror use mmap; the second saves the kernel asking for
     * security.capability before each write. */
    uint64_t added = offered_flags(slot) & (PROTOCOL_DIRECT_IO_ALLOW_MMAP | PROTOCOL_KILLPRIV_V2 |
                                            PROTOCOL_EXTENDED_FLAGS);
    if (slot->passthrough) {
        added |= PROTOCOL_PASSTHROUGH;
        /* With 2, the kernel's limit, the mount could not be a layer of an overlay. */
        info->max_stack_depth = 1;
    }
    info->flags |= (uint32_t)added;
    info->flags2 |= (uint32_t)(added >> 32);
}

static int answer_kernel(struct connection *connection, const struct fuse_in_header *request)
{
    struct connection_slot *slot = connection->slot;
    struct answer answer = {0};
    memcpy(slot->greeting, request, MIN(request->len, sizeof slot->greeting));
    int result = greet_library(connection, &answer);
    if (result < 0)
        return result;
    slot->passthrough = connection->allow_passthrough && geteuid() == 0 &&
                        (offered_flags(slot) & PROTOCOL_PASSTHROUGH);
    amend(slot, &answer.info);
    slot->agreed = true;
    connection->replies++;
    if (writev(slot->device, &(struct iovec){&answer, sizeof answer}, 1) < 0)
        return last_error();
    connection->greeted = true;
    return 0;
}

int handshake_resume(struct connection *connection)
{
    if (!connection->slot->agreed)
        return 0;
    int result = greet_library(connection, &(struct answer){0});
    connection->greeted = result == 0;
    return result;
}

/* Few versions of libfuse know statx. The request itself stays as it is, since it tells the form of
 * the reply, also to the next server. */
static void serve_as_getattr(struct connection *connection, const struct fuse_in_header *request)
{
    struct {
        struct fuse_in_header header;
        struct fuse_getattr_in body;
    } copy;
    memcpy(&copy, request, sizeof copy);
    copy.header.opcode = FUSE_GETATTR;
    copy.header.len = sizeof copy;
    fuse_session_process_buf(connection->session,
                             &(struct fuse_buf){.size = sizeof copy, .mem = &copy});
}

void handshake_serve(struct connection *connection, struct fuse_in_header *request)
{
    if (request->opcode == FUSE_INIT && !connection->greeted) {
        int result = answer_kernel(connection, request);
        if (result < 0)
            log_error("cannot agree with the kernel: %s", error_text(result));
    } else if (request->opcode == PROTOCOL_STATX) {
        serve_as_getattr(connection, request);
    } else {
        fuse_session_process_buf(connection->session,
                                 &(struct fuse_buf){.size = request->len, .mem = request});
    }
}

void handshake_negotiate(void *context, struct fuse_conn_info *info)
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
    info->want = wanted & info->capable;
    info->max_write = MIN(info->max_write, LARGEST_TRANSFER);
    info->max_read = connection->max_read;
    info->max_background = MOST_BACKGROUND_REQUESTS;
}
