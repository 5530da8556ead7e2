/* Turns what the bus says of files into inotify events in the mirror and the views, but only in
 * directories that the kernel knows: no other can be watched. Any thread may call. */
#pragma once

#include <stdbool.h>

#include "base/bus.h"

struct notifier;
struct vfs;

/* Subscribes, so it is freed once nothing publishes. */
NEVER_NULL struct notifier *notifier_new(struct bus *bus);
void notifier_free(struct notifier *notifier);
/* Before requests are served. */
void notifier_start(struct notifier *notifier, struct vfs *vfs);
/* Once the mount has ended, so that the helper cannot be waiting for it. */
void notifier_stop(struct notifier *notifier);

/* For a struct audience, between those two. */
bool notifier_knows(void *notifier, const char *directory);
/* Around a caller's removal from .completed/, for which the kernel raises the event by itself. */
void notifier_expect_removal(struct notifier *notifier, const char *path);
void notifier_cancel_removal(struct notifier *notifier, const char *path);
