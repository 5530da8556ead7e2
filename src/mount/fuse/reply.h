/* Answers to the kernel.
 *
 * A reply fails only if its caller has been interrupted or the mount is gone. Where something was
 * made for the caller, the result is returned; elsewhere there is nothing to undo. */
#pragma once

#include "base/buffer.h"
#include "mount/fuse/connection.h"
#include "mount/fuse/requests.h"

/* Every request passes through this on its way to one of libfuse's replies. */
fuse_req_t answering(fuse_req_t request);

void reply_result(fuse_req_t request, int result);
/* For getxattr and listxattr: `size` is the caller's room, or 0 to ask how much is needed. */
void reply_value(fuse_req_t request, size_t size, int result, struct slice value);
void reply_written(fuse_req_t request, ssize_t result);
void reply_bytes(fuse_req_t request, const char *bytes, ssize_t size);
void reply_attributes(fuse_req_t request, const struct stat *status, double seconds);
/* For a getattr, which may stand for a statx. `birth_ns` is 0 if it is not known. */
void reply_attributes_and_birth(fuse_req_t request, const struct stat *status, int64_t birth_ns,
                                double seconds);

/* The answer to a readdir, or with `plus` a readdirplus, as it is filled. */
struct page {
    fuse_req_t request;
    char *bytes;
    size_t room, size;
    bool plus;
};

/* False if there is no room. */
bool page_add(struct page *page, const char *name, const struct fuse_entry_param *entry,
              off_t next);

/* `backing_id` is 0 for no passthrough. With an id and direct_io, reads and writes still come to
 * the server, and only mmap goes to the backing file. While a node is open, the kernel fails an
 * open that does not have the same id, or likewise none. */
int reply_open(fuse_req_t request, const struct fuse_file_info *info, int backing_id);
int reply_create(fuse_req_t request, const struct fuse_entry_param *entry,
                 const struct fuse_file_info *info, int backing_id);
