/* What the kernel and settlefs agree on, including what libfuse 3.14 has no name for. */
#pragma once

#include <linux/fuse.h>

#include "fuse/connection.h"
#include "fuse/nodes.h"

/* After mounting, and before the first request. Replays an earlier server's handshake. */
int handshake_install(struct connection *connection);
/* Sees each request before libfuse does. */
void handshake_screen(struct connection *connection, struct fuse_in_header *request);
/* libfuse's init. `context` is the connection. */
void handshake_negotiate(void *context, struct fuse_conn_info *terms);

/* Changes `info` to passthrough where it can be had, for a handle that has been added to its node.
 */
void handshake_offer_passthrough(struct connection *connection, struct nodes *nodes,
                                 const struct handle *handle, struct fuse_file_info *info);
/* `context` is the connection. */
void handshake_release_backing(void *context, int backing_id);
/* After a takeover: an id that no node was told of would keep its file open for ever. */
void handshake_release_lost_backing(struct connection *connection, const struct nodes *nodes);
