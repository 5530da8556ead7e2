/* Keeps the descriptors of output files open while there are enough to go round. Any thread may
 * call. */
#pragma once

#include "base/list.h"

/* One file's. It is this module's to change. */
struct descriptor {
    struct list_link idle;
    int fd;
    unsigned pins;
};

#define DESCRIPTOR_NONE ((struct descriptor){.fd = -1})

struct descriptors;

NEVER_NULL struct descriptors *descriptors_new(void);
void descriptors_free(struct descriptors *descriptors);
/* Pins the descriptor that the file has, or else `fd`, which is taken over. Returns the one pinned;
 * negative if there is neither. */
int descriptor_pin(struct descriptors *descriptors, struct descriptor *descriptor, int fd);
void descriptor_unpin(struct descriptors *descriptors, struct descriptor *descriptor);
void descriptor_close(struct descriptors *descriptors, struct descriptor *descriptor);
