/* A file that is kept in one piece until its writers are done. Until then its row points to the
 * error directory, which is where a crash leaves it. For one thread at a time. */
#pragma once

#include "sink/core.h"

struct whole;

/* With `as_records`, it is only waiting for its real name, and will then be cut into records. */
int whole_new(struct sink *sink, const struct origin *origin, bool as_records,
              struct whole **whole);

int64_t whole_size(const struct whole *whole);
int whole_write(struct whole *whole, uid_t user, struct slice bytes, int64_t offset);
ssize_t whole_read(struct whole *whole, char *bytes, size_t size, int64_t offset);
int whole_truncate(struct whole *whole, int64_t size);
int whole_set_times(struct whole *whole, struct timespec accessed, struct timespec modified);
int whole_sync(struct whole *whole);
/* Whatever happens next, it goes to the error directory. `cause` is a literal. */
void whole_condemn(struct whole *whole, const char *cause);
bool whole_is_condemned(const struct whole *whole);

/* Publishes it as `origin` now is, or sets it aside, and frees it. After a failure it is set aside.
 */
int whole_finish(struct whole *whole, const struct origin *origin);

/* Names that programs give a file while they copy it. */
bool is_staging_name(const char *name);
