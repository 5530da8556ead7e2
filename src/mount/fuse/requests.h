/* The requests that have been read and not answered, and how they wait.
 *
 * A request that must wait is parked: it gives up its thread, and is later served again from its
 * first byte. So it must have changed nothing yet. The calls that may park it return PARKED, which
 * is passed up like any error until it reaches reply_result.
 *
 * The kernel sends a file's last close without waiting for the answer, so the closing process runs
 * on. Requests are numbered as they are read, so that a later one can wait for that close.
 *
 * A request that the last server did not answer is repeated, whatever that had done about it. One
 * that cannot simply be done twice notes beforehand what it needs to tell how far it has come. */
#pragma once

#include <errno.h>
#include <linux/fuse.h>

#include "base/os/crash.h"
#include "base/waiter.h"
#include "mount/fuse/cells.h"
#include "mount/fuse/nodes.h"

/* No system call returns it to a program. */
#define PARKED (-ERESTART)

/* For the loop. */

struct requests;
struct request;

/* `wakeup` is sent when requests_resume may have something new. */
NEVER_NULL struct requests *requests_new(struct nodes *nodes, struct cells *cells,
                                         unsigned most_slow, int wakeup);
void requests_free(struct requests *requests);
/* Those of the last server, before any other. NULL when all have been taken. */
struct request *requests_take_inherited(struct requests *requests);
/* In the order of reading. Takes over the cell. */
NEVER_NULL struct request *requests_admit(struct requests *requests, struct cell *cell);
/* A parked request whose wait is over. Else NULL, and in *due when to ask again. */
struct request *requests_resume(struct requests *requests, int64_t *due);
bool requests_are_parked(const struct requests *requests);
bool requests_are_running(struct requests *requests);
/* Nothing is retried from now on. */
void requests_stop(struct requests *requests);
/* Makes it the calling thread's request, until request_leave parks or frees it. */
struct cell *request_enter(struct request *request);
/* Whether no other may start until it has ended. */
bool request_goes_alone(void);
void request_leave(void);

/* For the calling thread's request. */

/* Closes to wait for, besides those of one file. */
enum closes { CLOSES_OF_FILE = 0, CLOSES_IN_SOURCE = 1, CLOSES_IN_SINK = 2, CLOSES_ANYWHERE = 3 };

/* Waits for those that were read before it. `node` names the file, and may be NULL. A request
 * that has made a note has had its wait. */
int request_await_closes(enum closes closes, const struct node *node);
/* For a close: what is left to do is slow, and changes nothing that others could see. */
void request_close_took_effect(void);
/* Before a call that may take long. Only so many run at once, to leave threads for the rest. */
int request_await_slow_turn(void);
/* For what gives no sign when it is over. ETIMEDOUT once it has been tried for `patience` ms,
 * before the kernel's request timeout, or at unmount. With an allowance, EAGAIN if too many of the
 * caller's requests are waiting. */
int request_retry(int64_t patience, struct allowance *allowance);
/* For a lock on `file` that another holds, here or underneath. EINTR on a signal, and ENOLCK at
 * unmount, before the kernel's request timeout, or if too many of the caller's are waiting. */
int request_await_unlock(uint64_t file, struct allowance *allowance);
/* Has those who wait for a lock on `file` try again. */
void request_note_unlock(uint64_t file);
/* For a function that takes a waiter. NULL if it has had its wait: new work must not starve it. */
struct waiter *request_waiter(void);
/* Once that function has said that it will wake the waiter. */
int request_park(void);
/* The kernel's number for it. Never 0. */
uint64_t request_unique(void);
uint32_t request_opcode(void);
/* Its place in the order of reading. */
uint64_t request_turn(void);
/* Whether its caller has had a signal. */
bool request_is_interrupted(void);

/* Whether it has crashed so many servers that it is to fail instead. */
bool request_is_guilty(void);
/* Around a strategy, whose caller gives up on a file that crashes it: a listing may meet many such
 * files, and is innocent. No handler sees SIGKILL, as for want of memory, so this is also false
 * once five servers have died while this very request was judging this file. */
bool request_begin_judging(uint64_t file, struct crash_mark *mark);
void request_end_judging(struct crash_mark *mark);
/* Whether an earlier server may have begun it. */
bool request_is_repeated(void);
/* Replaces its note with one store: plain data, of at most LARGEST_NOTE bytes. NULL removes it. */
void request_note(const void *note, size_t size);
/* False if it has none. */
bool request_recall(void *note, size_t size);
/* A note of one fact: returns what was passed on the request's first run. */
bool request_first_saw(bool fact);
/* For backing.c. Does nothing on a thread that serves no request. */
void request_note_backing(int backing_id);
