/* One mount's link to the kernel. It is what libfuse hands back with each request. */
#pragma once

#include <fuse_lowlevel.h>
#include <stdatomic.h>
#include <stdbool.h>

enum { LARGEST_TRANSFER = 1024 * 1024 };

struct connection {
    struct fuse_session *session;
    unsigned max_read;
    bool allow_passthrough;
    /* From the handshake, and settled before `ready`. */
    uint64_t offered;       /* the kernel's flags */
    bool maps_direct_files; /* mmap works on files opened with direct_io */
    atomic_bool passthrough, ready;
};
