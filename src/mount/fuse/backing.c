#include "mount/fuse/backing.h"

#include <limits.h>

#include "base/os/credentials.h"
#include "base/os/files.h"
#include "base/os/lease.h"
#include "base/os/log.h"
#include "base/os/thread.h"
#include "mount/fuse/protocol.h"
#include "mount/fuse/requests.h"

/* The kernel gives out ids in rising order. They are asked for one at a time, so that only the one
 * after last_backing_id can be unrecorded. */
static int open_backing(struct connection_slot *slot, int fd)
{
    static struct mutex lock = MUTEX_INITIALIZER(LOCK_BACKING_IDS);
    GUARD(&lock);
    int id = checked_fd(
        ioctl(slot->device, PROTOCOL_BACKING_OPEN, &(struct protocol_backing_map){.fd = fd}));
    if (id <= 0)
        return id;
    request_note_backing(id);
    slot->last_backing_id = id;
    return id;
}

static int open_backing_as(struct connection_slot *slot, int fd, uid_t uid, gid_t gid)
{
    int id = slot->passthrough && credentials_write_as(uid, gid) == 0 ? open_backing(slot, fd) : 0;
    credentials_resume();
    if (id == -EPERM || id == -EOPNOTSUPP)
        slot->passthrough = false; /* as without CAP_SYS_ADMIN */
    return id;
}

int backing_register(struct connection *connection, int fd, uid_t uid, gid_t gid)
{
    int id = open_backing_as(connection->slot, fd, uid, gid);
    return MAX(id, 0);
}

int backing_register_source(struct connection *connection, int fd)
{
    struct connection_slot *slot = connection->slot;
    /* All who open the file share the id, so its credentials are never root's. */
    const unsigned nobody = 65534;
    /* A network or FUSE file system would check that user's permissions at each call. */
    if (slot->passthrough && has_unseen_writers(fd))
        slot->passthrough = false;
    if (!slot->passthrough)
        return 0;
    /* Not `fd` itself, whose locks and right to write would last until the node's last close. */
    AUTO_CLOSE int neutral = reopen(fd, O_RDONLY | O_NONBLOCK);
    int id = neutral < 0 ? 0 : open_backing_as(slot, neutral, nobody, nobody);
    if (id == -ELOOP)
        slot->passthrough = false;
    return MAX(id, 0);
}

/* ENOENT is for an id that the last server has released already, or never got. */
static bool close_backing(const struct connection_slot *slot, int id)
{
    int result = checked(ioctl(slot->device, PROTOCOL_BACKING_CLOSE, &id));
    if (result < 0 && result != -ENOENT)
        log_warning("cannot release a passthrough file: %s", error_text(result));
    return result == 0;
}

void backing_release(void *connection, int id)
{
    close_backing(((struct connection *)connection)->slot, id);
}

void backing_release_lost(struct connection *connection, const struct nodes *nodes,
                          const struct cells *cells)
{
    struct connection_slot *slot = connection->slot;
    if (slot->closed)
        return;
    struct cell *cell = NULL;
    for (size_t i = 0; (cell = cells_inherited(cells, i)); i++)
        if (cell->slot.backing_id && !nodes_use_backing(nodes, cell->slot.backing_id))
            close_backing(slot, cell->slot.backing_id);
    int next = slot->last_backing_id % INT_MAX + 1;
    if (slot->passthrough && !nodes_use_backing(nodes, next) && close_backing(slot, next))
        slot->last_backing_id = next;
}
