/* Finding out beforehand whether files can be delivered. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* That the libraries are there, and an rclone that is new enough for each destination. */
int probe_programs(const struct strings *destinations, struct error *error);
/* Delivers a small file to a directory of a destination, reads it back and removes it. A file that
 * could not be removed is named in `left`. */
int probe_destination(const char *destination, const char *directory, int64_t patience, char **left,
                      struct error *error);
