/* A file that is kept in one piece until its writers are done. For one thread at a time. */
#pragma once

#include "sink/stream/streams.h"

struct whole;

/* With `as_records`, it is only waiting for its real name, and will then be cut into records. */
int whole_new(const struct streams *streams, const struct origin *origin, bool as_records,
              struct whole **whole);

/* One that the last server had. NULL if it has been finished. */
struct whole *whole_resume(const struct streams *streams, const struct origin *origin,
                           uint64_t key);
uint64_t whole_key(const struct whole *whole);
/* Adds what whole_resume needs to `change`, which each change of a whole file must be followed by.
 */
void whole_note(const struct whole *whole, struct change *change);

int64_t whole_size(const struct whole *whole);
int whole_write(struct whole *whole, uid_t user, struct slice bytes, int64_t offset,
                struct change *change);
ssize_t whole_read(struct whole *whole, char *bytes, size_t size, int64_t offset);
int whole_truncate(struct whole *whole, int64_t size);
int whole_set_times(struct whole *whole, const struct timespec times[2]);
int whole_sync(struct whole *whole);
/* Whatever happens next, it goes to the error directory.  */
void whole_condemn(struct whole *whole, const char *cause);
bool whole_is_condemned(const struct whole *whole);

/* Publishes it as `origin` now is, or has it cut into records, or sets it aside; and frees it. */
void whole_finish(struct whole *whole, const struct origin *origin);

/* Names that programs give a file while they copy it. */
bool is_staging_name(const char *name);
