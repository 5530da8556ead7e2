/* Holds up every write to one file, also the kernel's own, without failing any.
 *
 * A thread starts a write from a page that userfaultfd never supplies, and so waits with the file's
 * lock held. That write stores nothing. If this process dies, the lock is free at once. */
#pragma once

struct throttle;

/* Takes over `fd`, which is open for writing and not for appending. Needs CAP_SYS_PTRACE. */
int throttle_apply(int fd, struct throttle **throttle);
/* Frees it too, and does not wait. */
void throttle_release(struct throttle *throttle);
