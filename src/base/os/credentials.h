/* Acting for a user on one thread. The kernel has checked that user's permissions before a request
 * arrives, so the thread keeps root's right to pass such checks. What is left is ownership, disk
 * space and set-id bits. None of this does anything unless the daemon is root. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Until credentials_resume, what this thread makes belongs to the user, and what it allocates is
 * held to quota limits and kept out of root's reserved blocks. Free for root, and for the user
 * in force. A call replaces the one before; after a failure the thread is itself again. Start no
 * thread meanwhile, since it would inherit the role. */
int credentials_spend_as(uid_t uid, gid_t gid);
/* The same, and unless the user is root, its writes clear set-id bits as that user's would. */
int credentials_write_as(uid_t uid, gid_t gid);
/* Keeps errno. Harmless on a thread that is acting for no one. */
void credentials_resume(void);
/* An inotify instance that counts against the user's limits, as its watches do. It does not block.
 */
int credentials_make_inotify(uid_t uid);
