/* Backing files: those that the kernel reads and writes by itself, under passthrough. Each is known
 * by an id, which the reply to an open names. */
#pragma once

#include "mount/fuse/cells.h"
#include "mount/fuse/connection.h"
#include "mount/fuse/nodes.h"

/* An id, or 0 if none can be had. The kernel will write as under credentials_write_as, whoever the
 * caller is. It opens the file anew for each caller, but also keeps the description of `fd` open
 * until the id is released and those have closed. The thread acts for no one afterwards.
 *
 * If the server dies before the calling request is answered, the next one releases the id, unless
 * a node has it. */
int backing_register(struct connection *connection, int fd, uid_t uid, gid_t gid);
/* The same for a file of the source. If its file system is stacked or remote, the mount stops
 * trying. */
int backing_register_source(struct connection *connection, int fd);
/* Files that are open with the id go on. */
void backing_release(void *connection, int id);
/* After a takeover: an id that no node was told of would keep its file open for ever. */
void backing_release_lost(struct connection *connection, const struct nodes *nodes,
                          const struct cells *cells);
