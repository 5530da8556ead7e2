/* One destination's own rclone. It starts when needed, and ends after a minute without work. A new
 * one, which reads passwords, tickets and addresses again, starts when the store is down or has
 * refused everything for a minute. Any thread may call. */
#pragma once

#include "ship/delivery/remote_store.h"

struct remote_pool;

/* `patience` is as for rclone_set_patience. */
NEVER_NULL struct remote_pool *remote_pool_new(const char *destination, int64_t patience);
/* Makes all that is under way fail, and all that follows. */
void remote_pool_stop(struct remote_pool *pool);
/* Nothing may be under way. Takes NULL. */
void remote_pool_free(struct remote_pool *pool);
void remote_pool_set_patience(struct remote_pool *pool, int64_t patience);
/* Whether a private file may go to a store where everyone can read it. At first, not. */
void remote_pool_allow_readable(struct remote_pool *pool, bool allows);

typedef int remote_task(struct remote_store *store, void *context, struct error *error);

/* Gives the task's result. After a failure the store is asked about a name of no file, and
 * *is_down says that it could not answer that either. With NULL, any failure counts as that. */
int remote_pool_run(struct remote_pool *pool, remote_task *task, void *context, bool *is_down,
                    struct error *error);
