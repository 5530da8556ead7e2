/* The kernel has checked the caller's permissions before a request arrives. What is left is to
 * give new files the caller's ownership, and to let the source clear set-id bits as it would for
 * the caller. These change the calling thread only, and do nothing unless the daemon is root. */
#pragma once

#include "fs/fs.h"

/* Until credentials_end_creating, what this thread makes belongs to the caller. */
int credentials_begin_creating(fuse_req_t request);
void credentials_end_creating(void);

/* Whether this thread's writes and changes of mode leave set-id bits alone, as root's do. Every
 * operation that could affect those bits says which it wants. */
int credentials_keep_setid(bool keep);
int credentials_write_as(fuse_req_t request);
