/* The requests that have been read and not answered, and how they wait.
 *
 * A request that must wait is parked: it gives up its thread, and is later served again from its
 * first byte. So it must have changed nothing yet. The calls that may park it return PARKED, which
 * is passed up like any error until it reaches reply_result.
 *
 * The kernel sends a file's last close without waiting for the answer, so the closing process runs
 * on. Requests are numbered as they are read, so that a later one can wait for that close. */
#pragma once

#include <errno.h>
#include <linux/fuse.h>

#include "fuse/nodes.h"
#include "util/waiter.h"

/* No system call returns it to a program. */
#define PARKED (-ERESTART)

/* For the loop. */

struct requests;
struct request;

/* `wakeup` is sent when requests_resume may have something new. */
NEVER_NULL struct requests *requests_new(struct nodes *nodes, unsigned most_slow, int wakeup);
void requests_free(struct requests *requests);
/* In the order of reading. Borrows `header` and what follows it until request_leave. */
NEVER_NULL struct request *requests_admit(struct requests *requests, struct fuse_in_header *header);
/* A parked request whose wait is over. Else NULL, and in *due when to ask again. */
struct request *requests_resume(struct requests *requests, int64_t *due);
bool requests_are_parked(const struct requests *requests);
/* Nothing is retried from now on. */
void requests_stop(struct requests *requests);
/* Makes it the calling thread's request, until request_leave parks or frees it. */
struct fuse_in_header *request_enter(struct request *request);
void request_leave(void);

/* For the calling thread's request. */

/* Closes to wait for, besides those of one file. */
enum closes { CLOSES_OF_FILE = 0, CLOSES_IN_SOURCE = 1, CLOSES_IN_SINK = 2, CLOSES_ANYWHERE = 3 };

/* Waits for those that were read before it. `node` names the file, and may be NULL. */
int request_await_closes(enum closes closes, const struct node *node);
/* For a close: what is left to do is slow, and changes nothing that others could see. */
void request_close_took_effect(void);
/* Before a call that may take long. Only so many run at once, to leave threads for the rest. */
int request_await_slow_turn(void);
/* For what gives no sign when it is over. ETIMEDOUT once it has been tried for `patience` ms, or at
 * unmount. With an allowance, EAGAIN if too many of the caller's requests are waiting. */
int request_retry(int64_t patience, struct allowance *allowance);
/* For a function that takes a waiter. NULL if it has had its wait: new work must not starve it. */
struct waiter *request_waiter(void);
/* Once that function has said that it will wake the waiter. */
int request_park(void);
/* The kernel's number for it. Never 0. */
uint64_t request_unique(void);
/* Whether its caller has had a signal. */
bool request_is_interrupted(void);
