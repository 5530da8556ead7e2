/* Receives the kernel's requests and serves them on a pool of threads.
 *
 * One thread at a time reads the device, and as a rule serves the request itself, which spares a
 * busy caller two thread switches per call. Another takes over when the request is a slow kind,
 * when other callers are waiting, or when no one has listened for two milliseconds.
 *
 * Reading in turn also gives an order that libfuse's own loop does not. The kernel sends a file's
 * last close without waiting for the answer, so the closing process runs on. Here, any later
 * request that could see the difference waits until that close has taken effect. */
#pragma once

#include "vfs/common/vfs.h"

/* Returns once the handshake is done. On failure too, fs->loop is for the two below. */
int loop_start(struct filesystem *fs);
/* Serves what has arrived, and stops. True if the kernel had ended the mount. */
bool loop_stop(struct loop *loop);
void loop_free(struct loop *loop);

/* For a close: what is left to do is slow, and changes nothing that others could see. */
void loop_close_took_effect(void);
/* LARGEST_TRANSFER bytes for the calling thread's request. */
NEVER_NULL char *loop_scratch(void);
/* The two ends of the calling thread's pipe, empty and with room for `size` bytes of a file; or
 * NULL. */
const int *loop_pipe(size_t size);
json_t *loop_count_requests(struct loop *loop);
