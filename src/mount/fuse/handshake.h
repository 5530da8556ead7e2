/* What the kernel and settlefs agree on. Versions of libfuse differ in what they can ask for, so
 * its reply is caught and amended. All that allows for those differences is here. */
#pragma once

#include <linux/fuse.h>

#include "mount/fuse/connection.h"

/* After mounting, and before the first request. Replays an earlier server's handshake. */
int handshake_resume(struct connection *connection);
/* Gives a request to libfuse, in a form that every version knows. */
void handshake_serve(struct connection *connection, struct fuse_in_header *request);
/* libfuse's init. `context` is the connection. */
void handshake_negotiate(void *context, struct fuse_conn_info *info);
