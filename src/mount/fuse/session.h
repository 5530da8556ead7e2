/* Making libfuse's session from the options of a mount; mounting and unmounting. */
#pragma once

#include "base/error.h"
#include "base/text.h"
#include "mount/fuse/connection.h"

/* Fills in connection->session and max_read. EINVAL for an option that FUSE does not know. */
int session_open(struct connection *connection, const struct fuse_lowlevel_ops *operations,
                 const char *source_path, const struct strings *options, struct error *error);
/* Names what would keep anyone from mounting on this machine. */
int session_check_device(struct error *error);
void session_claim_device(void);
/* Or takes over the last server's mount. */
int session_mount(struct connection *connection, const char *mountpoint);
void session_unmount(struct connection *connection, const char *mountpoint);
void session_close(struct connection *connection);
