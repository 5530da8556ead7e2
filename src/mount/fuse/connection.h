/* One mount's link to the kernel. It is what libfuse hands back with each request. */
#pragma once

#include <fuse_lowlevel.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "state/shared_layouts.h"

enum { LARGEST_TRANSFER = 1024 * 1024 };

struct connection {
    struct connection_slot *slot;
    struct fuse_session *session;
    bool inherited; /* an earlier server mounted it */
    bool auto_unmounts;
    unsigned max_read;
    bool allow_passthrough;
    bool maps_direct_files; /* mmap works on files opened with direct_io */
    atomic_bool greeted;    /* the kernel has the reply, so another server could take over */
    /* Raised before each reply and read after each request. So what a thread did for one request is
     * ordered before those that follow from it, also for a race detector. */
    atomic_uint replies;
};
