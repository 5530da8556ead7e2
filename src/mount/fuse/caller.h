/* The process that made a request, which is waiting for the answer. All that settlefs learns of
 * other processes from /proc is here. None of it is in their memory, which a process could keep a
 * reader waiting for. */
#pragma once

#include "mount/fuse/connection.h"

bool caller_is_root(fuse_req_t request);
bool caller_is_in_group(fuse_req_t request, gid_t group);

/* Whether the server has started it, or what it comes from: a command, or a part of one. */
bool caller_is_command(fuse_req_t request);

struct closer_status {
    pid_t process; /* 0 if it cannot be seen */
    bool killed;   /* it is closing its files because a signal has killed it */
};

/* May park. */
int caller_find_closer(fuse_req_t request, struct closer_status *closer);

struct splice_call {
    int64_t start; /* negative if the call names it by a pointer */
    int64_t count;
};

/* Its sendfile or splice. Fails if it is in another system call, or the daemon may not look. May
 * park. */
int caller_find_splice(fuse_req_t request, struct splice_call *found);
