/* Turns what the bus says of files into inotify events in the mirror and the views, but only in
 * directories that the kernel knows: no other can be watched. Any thread may call. */
#pragma once

#include <stdbool.h>

#include "events/bus.h"

struct herald;
struct vfs;

/* Subscribes, so it is freed once nothing publishes. */
NEVER_NULL struct herald *herald_new(struct bus *bus);
void herald_free(struct herald *herald);
/* Before requests are served. */
void herald_start(struct herald *herald, struct vfs *vfs);
/* Once the mount has ended, so that the helper cannot be waiting for it. */
void herald_stop(struct herald *herald);

/* For a struct audience, between those two. */
bool herald_knows(void *herald, const char *directory);
/* Around a caller's removal from .completed/, for which the kernel raises the event by itself. */
void herald_expect_removal(struct herald *herald, const char *path);
void herald_cancel_removal(struct herald *herald, const char *path);
