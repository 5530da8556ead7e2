/* One mount's link to the kernel. It is what libfuse hands back with each request. */
#pragma once

#include <fuse_lowlevel.h>
#include <stdatomic.h>
#include <stdbool.h>

enum { LARGEST_TRANSFER = 1024 * 1024 };

/* What the next server needs to go on with it. */
struct connection_slot {
    int device;
    int tether; /* for -o auto_unmount: fusermount3 acts once this socket is closed; else negative
                 */
    atomic_bool mounted;
    atomic_bool closed; /* by an unmount, so `device` is no longer one */
    atomic_bool agreed; /* the handshake is over, and what follows is valid */
    atomic_bool passthrough;
    _Atomic int last_backing_id;
    uint64_t greeting[64]; /* the kernel's first request */
    uint64_t mount_number;
};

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
