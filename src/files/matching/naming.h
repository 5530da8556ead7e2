/* The names under which consumers get files. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"
#include "files/completion/rotation.h"

/* Try 0 is the file's own name, with a rotation number giving way to its time. Each later try is
 * for when the one before has been another file's. */
NEVER_NULL char *shown_name(const char *name, enum numbering numbering, int64_t modified,
                            unsigned try);
/* Adds the paths that a file had before it was compressed, and before it was rotated. */
void earlier_paths(const char *path, struct strings *paths);
