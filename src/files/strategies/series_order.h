/* Which of two files of a series came after the other. A time alone cannot tell: rotating,
 * compressing, touching and restoring all give an old file a new one. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/duration.h"

#define COPY_TIME (10 * SECOND) /* from the end of logrotate's copy to its truncation */

struct series_member {
    const char *name;
    int64_t size, modified_ns;
    int64_t begun_ns; /* its birth; or its last change if that is earlier, as in a copy */
    uid_t owner;
};

/* False for what is not a regular file. Borrows `name`. */
bool series_member_find(int directory, const char *name, struct series_member *member);
/* Whether it starts as a log does, and not as a database or an archive of other files. */
bool file_is_text(int directory, const char *name);
bool name_is_compressed(const char *name);
/* Whether `name` is what rotation makes of `live`: app.log.1, app.1.log or app-20260311.log. */
bool name_is_rotated_from(const char *name, const char *live);
/* True only if names and times agree that `later` has taken over from `file`. */
bool series_member_follows(const struct series_member *later, const struct series_member *file);
