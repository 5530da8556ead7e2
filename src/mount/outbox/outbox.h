/* The outboxes: for each consumer, a view of what it is owed, under the names that it gets files
 * by. Removing a file there acknowledges it, and nothing there changes the source. Each outbox is
 * an area, and so is the directory that holds them. */
#pragma once

#include "mount/common/vfs.h"

struct outboxes;

/* Adds their areas to `vfs`, behind that of `.completed/`. */
int outboxes_new(struct vfs *vfs, struct outboxes **outboxes);
void outboxes_free(struct outboxes *outboxes);
