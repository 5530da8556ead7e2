/* Knowing that no one has a file open or mapped for writing. The kernel grants a read lease only
 * then, which is exact for every process and namespace, as a search of /proc is not. While the
 * lease is held, an open for writing waits, or fails with EAGAIN if it must not block. */
#pragma once

#include "base/os/files.h"

struct lease {
    int fd;
    int upper; /* on overlayfs, the file that holds the bytes; or negative */
    bool on_overlay;
    bool misses_mappings; /* on overlayfs, that file is out of reach */
};

#define LEASE_NONE ((struct lease){.fd = -1, .upper = -1})

/* Whether other machines, or another daemon, may be writing where no lease can tell. */
bool has_unseen_writers(int fd);

/* Takes over `fd`, which is open for reading only. EAGAIN if the file has a writer, EACCES if it is
 * another user's, EINVAL where there are no leases. */
int lease_take(struct lease *lease, int fd);
/* EAGAIN if a writer has come since, and is waiting. */
int lease_confirm(const struct lease *lease);
void lease_release(struct lease *lease);
#define AUTO_LEASE __attribute__((cleanup(lease_release)))
