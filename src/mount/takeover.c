#include "mount/takeover.h"

#include "base/os/log.h"
#include "mount/common/counted_reads.h"
#include "mount/common/listing.h"
#include "mount/common/locks.h"
#include "mount/fuse/backing.h"
#include "sink/namespace/entry.h"

static void *find_entry(void *entries, uint64_t number)
{
    return entries_find_resumed(entries, number);
}

static bool resume_stream(struct vfs *vfs, struct handle *handle, struct entry *entry)
{
    handle->stream =
        entry ? entries_take_resumed_handle(sink_entries(vfs->sink), handle->slot->stream) : NULL;
    int result = handle->stream && handle->slot->fd >= 0
                     ? entry_resume_lock_anchor(entry, handle->slot->fd)
                     : 0;
    if (result < 0)
        log_warning("new locks on a sink file will not meet the old: %s", error_text(result));
    return handle->stream != NULL;
}

/* False for one that was being closed, or whose open is about to be repeated. */
static bool resume_handle(struct vfs *vfs, const struct cells *cells, struct handle *handle)
{
    const struct handle_slot *slot = handle->slot;
    const struct node *node = nodes_find(vfs->nodes, slot->node);
    if (!node || cells_await_answer(cells, slot->opened_by))
        return false;
    if (slot->kind == HANDLE_SINK_FILE)
        return resume_stream(vfs, handle, node_entry(node));
    if (slot->fd < 0)
        return false;
    if (slot->counts_reads)
        handle->cache_reads = cache_reads_new();
    if (slot->kind == HANDLE_DIRECTORY)
        listing_resume(vfs, handle);
    return true;
}

void take_over(struct vfs *vfs, const struct cells *cells)
{
    nodes_find_entries(vfs->nodes, find_entry, sink_entries(vfs->sink));
    for (struct handle *handle = NULL; (handle = handles_next(vfs->handles, handle));) {
        if (!resume_handle(vfs, cells, handle)) {
            locks_drop_handle(vfs->locks, handle);
            close_fd(&handle->slot->fd);
            handles_remove(vfs->handles, handle);
            continue;
        }
        nodes_add_handle(vfs->nodes, handle);
        if (handle->slot->fd >= 0) /* it stays, paid for or not */
            (void)charge_take(&handle->charge, vfs->limits.descriptors, handle->slot->uid);
    }
    backing_release_lost(&vfs->connection, vfs->nodes, cells);
    nodes_end_takeover(vfs->nodes, &(struct node_leftovers){vfs->areas.items[AREA_SINK]->forget,
                                                            backing_release, &vfs->connection});
    sink_end_resumption(vfs->sink);
}
