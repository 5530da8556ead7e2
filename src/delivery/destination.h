/* The values of sink.destination and consumer.destination. */
#pragma once

#include "util/error.h"

/* A destination as rclone spells it. */
struct remote {
    char *text;
    int oldest_rclone; /* the minor version */
    const char *kind;  /* what needs that version, for messages */
};

/* Goes by the environment and Hadoop's files as they are now. A message never repeats
 * `destination`, which may hold a secret by mistake. */
int destination_remote(const char *destination, struct remote *remote, struct error *error);
void remote_free(struct remote *remote);
#define AUTO_REMOTE __attribute__((cleanup(remote_free)))
/* Where people are told that a path below a destination is. */
NEVER_NULL char *destination_join(const char *destination, const char *path);
