/* Holds up every write to one file, also the kernel's own, without failing any.
 *
 * A *holder* starts a write from a page that userfaultfd never supplies, and so waits with the
 * file's lock held. That write stores nothing. A *guard* ends it half a second after the caller was
 * last heard of. Both are processes that share the caller's memory, so a caller that is stopped
 * holds no one for longer, and the successor of one that is killed has that long to take over.
 * No throttle lasts for more than three seconds, even if both are frozen. */
#pragma once

#include <stdbool.h>

struct throttle;

/* Takes over `fd`, which is open for writing and not for appending. Needs CAP_SYS_PTRACE. */
int throttle_apply(int fd, struct throttle **throttle);
/* Keeps it on for another half second. False if it has ended by itself. */
bool throttle_extend(struct throttle *throttle);
/* Frees it too, and does not wait. */
void throttle_release(struct throttle *throttle);
