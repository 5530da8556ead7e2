#include "mount/sink/journaling.h"

#include "mount/common/open.h"
#include "mount/fuse/backing.h"
#include "sink/namespace/entry.h"

/* The id of a new journal, or 0. */
static int start_journal(fuse_req_t request, struct entry_handle *stream, int flags)
{
    struct connection *connection = &vfs_of(request)->connection;
    const struct fuse_ctx *caller = fuse_req_ctx(request);
    int fd = connection->slot->passthrough ? entry_start_journal(stream, flags) : -1;
    if (fd < 0)
        return 0;
    int id = backing_register(connection, fd, caller->uid, caller->gid);
    if (id == 0)
        entry_withdraw_journal(stream);
    return id;
}

static int row(void *id)
{
    return *(int *)id;
}

int add_sink_handle(fuse_req_t request, struct node *node, struct entry_handle *stream,
                    struct fuse_file_info *info)
{
    struct vfs *vfs = vfs_of(request);
    /* A node has one backing file, and it is for the first who opens it. */
    int own = nodes_is_open(vfs->nodes, node) ? 0 : start_journal(request, stream, info->flags);
    struct handle_slot slot = {
        .kind = HANDLE_SINK_FILE, .stream = entry_handle_number(stream), .fd = -1};
    add_handle(request, node, &slot, &(struct charge){0}, info)->stream = stream;
    int shared = nodes_backing_id(vfs->nodes, node, row, &own);
    if (own && own != shared) {
        backing_release(&vfs->connection, own);
        entry_withdraw_journal(stream);
    }
    info->direct_io = !own || own != shared;
    return shared;
}

int await_journals(fuse_req_t request, struct entry *entry, bool retry)
{
    struct sink *sink = vfs_of(request)->sink;
    struct waiter *waiter = sink_has_journals(sink) ? request_waiter() : NULL;
    if (waiter) {
        const struct stat status = entry_stat(entry);
        if (sink_await_journals(sink, S_ISDIR(status.st_mode) ? 0 : status.st_ino, retry, waiter))
            return request_park();
    }
    entry_observe_journals(entry);
    return 0;
}
