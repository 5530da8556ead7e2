/* Answers to the kernel. */
#pragma once

#include "fuse/connection.h"
#include "fuse/requests.h"
#include "util/buffer.h"

/* A reply fails only if its caller has been interrupted or the mount is gone. Where something was
 * made for the caller, the result is checked; elsewhere there is nothing to undo. */
static inline void reply_result(fuse_req_t request, int result)
{
    if (result == PARKED)
        fuse_reply_none(request); /* libfuse forgets it, and the kernel hears nothing */
    else
        (void)fuse_reply_err(request, result < 0 ? -result : 0);
}

/* For getxattr and listxattr: `size` is the caller's room, or 0 to ask how much is needed. */
static inline void reply_value(fuse_req_t request, size_t size, int result, struct slice value)
{
    if (result < 0 || (size > 0 && value.size > size))
        reply_result(request, result < 0 ? result : -ERANGE);
    else if (size == 0)
        (void)fuse_reply_xattr(request, value.size);
    else
        (void)fuse_reply_buf(request, value.data, value.size);
}

static inline void reply_written(fuse_req_t request, ssize_t result)
{
    if (result < 0)
        reply_result(request, (int)result);
    else
        (void)fuse_reply_write(request, (size_t)result);
}

static inline void reply_bytes(fuse_req_t request, const char *bytes, ssize_t size)
{
    if (size < 0)
        reply_result(request, (int)size);
    else
        (void)fuse_reply_buf(request, bytes, (size_t)size);
}
