/* A parcel is the output of a file that is not cut into records. Until it is sent, its row points
 * to the error directory, which is where a crash leaves it. For one thread at a time. */
#pragma once

#include "sink/route/routes.h"

struct parcel;

/* With `placeable`, it is made beside its final place if that is known, so that sending is a
 * rename; else in the spool. `renamed` says that its name will change. */
int parcel_new(struct routes *routes, const struct origin *origin, bool placeable, bool renamed,
               struct parcel **parcel);
/* One that the last server had, by its key. NULL if it has been sent, or is gone. */
struct parcel *parcel_resume(struct routes *routes, const struct origin *origin, bool placeable,
                             uint64_t key);
uint64_t parcel_key(const struct parcel *parcel);
/* Adds what parcel_resume needs, with the size that it now has, to `change`. */
void parcel_note(const struct parcel *parcel, struct change *change);
/* Leaves the file as it is, and it is no output any more. */
void parcel_free(struct parcel *parcel);

int64_t parcel_size(const struct parcel *parcel);
int parcel_write(struct parcel *parcel, uid_t user, struct slice bytes, int64_t offset);
ssize_t parcel_read(struct parcel *parcel, char *bytes, size_t size, int64_t offset);
int parcel_truncate(struct parcel *parcel, int64_t size);
int parcel_set_times(struct parcel *parcel, const struct timespec times[2]);
int parcel_sync(struct parcel *parcel);

/* A descriptor to read it by. */
int parcel_open(struct parcel *parcel);
/* Removes its file, and frees it. */
void parcel_discard(struct parcel *parcel);
void parcel_accept_late(struct parcel *parcel);

/* Publishes it as `origin` now is, or with a `cause` sets it aside, and frees it. Commits `change`
 * together with that. */
void parcel_send(struct parcel *parcel, const struct origin *origin, const char *cause,
                 struct change *change);
bool parcel_is_spooled(const struct parcel *parcel, const char *spool);
/* For one in the spool: its name there, and inside a transaction, deleting its row. */
const char *parcel_name(const struct parcel *parcel);
int parcel_disown(struct parcel *parcel);
