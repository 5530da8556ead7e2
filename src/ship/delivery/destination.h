/* The values of sink.destination and consumer.destination. */
#pragma once

#include "base/error.h"

/* Which versions of rclone work with a kind of store. 1.65.2 is 6502. */
struct rclone_need {
    const char *kind; /* for messages */
    int oldest;
    int harmful_from, harmful_until; /* those between can damage a file */
};

/* A destination as rclone spells it. */
struct remote {
    char *text;
    const struct rclone_need *need;
};

/* Goes by the environment and Hadoop's files as they are now. A message never repeats
 * `destination`, which may hold a secret by mistake. */
int destination_remote(const char *destination, struct remote *remote, struct error *error);
void remote_free(struct remote *remote);
#define AUTO_REMOTE __attribute__((cleanup(remote_free)))
/* Where people are told that a path below a destination is. */
NEVER_NULL char *destination_join(const char *destination, const char *path);
