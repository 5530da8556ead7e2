/* Receives the kernel's requests and serves them on a pool of threads.
 *
 * One thread at a time reads the device, and as a rule serves the request itself, which spares a
 * busy caller two thread switches per call. Another takes over when the request is a slow kind,
 * when other callers are waiting, or when no one has listened for two milliseconds.
 *
 * Reading in turn also gives requests an order, which libfuse's own loop does not. */
#pragma once

#include <jansson.h>

#include "mount/fuse/cells.h"
#include "mount/fuse/connection.h"
#include "mount/fuse/nodes.h"

struct loop;

struct loop_options {
    struct connection *connection; /* mounted */
    struct nodes *nodes;
    struct cells *cells;
    int max_threads;
    int ended; /* a wakeup, sent when the kernel ends the mount */
};

/* Returns once the handshake is done. */
int loop_start(const struct loop_options *options, struct loop **started);
/* Starts nothing more, and waits a short while for what is running. */
void loop_hand_over(struct loop *loop);
/* Serves what has arrived, and stops. True if the kernel had ended the mount. */
bool loop_stop(struct loop *loop);
void loop_free(struct loop *loop);

/* LARGEST_TRANSFER bytes for the calling thread's request. */
NEVER_NULL char *loop_scratch(void);
/* The two ends of the calling thread's pipe, empty and with room for `size` bytes of a file; or
 * NULL. */
const int *loop_pipe(size_t size);
json_t *loop_count_requests(struct loop *loop);
