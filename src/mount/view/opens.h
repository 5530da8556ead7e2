/* What each user has opened in the view during the last day, and so may have shipped. It keeps a
 * shipper from removing bytes that it has not seen. Any thread may call.
 *
 * Memory has the truth, so that a full disk can still be shipped empty. The database has a copy for
 * the next mount. */
#pragma once

#include <sys/types.h>

#include "state/database.h"

struct view_opens;

/* One user's use of a name, which is known both by its path and by its directory: either may lead
 * the shipper back to it after a directory has been renamed. */
struct name_use {
    const char *path;
    uint64_t directory; /* tells its directory from others */
    uid_t uid;
    uint64_t version; /* of the file that has the name now; never 0 */
    int64_t now;
};

/* A user who has opened more names than `per_user` can, for a day, remove only those on record. */
int view_opens_new(struct database *database, int64_t per_user, int64_t total,
                   struct view_opens **opens);
void view_opens_free(struct view_opens *opens);

void view_opens_note_open(struct view_opens *opens, const struct name_use *use);
/* Whether this is the version that the user last opened. For a user who has opened none, whether it
 * is one that someone else has opened, or no one has opened any. */
bool view_opens_allow_removal(struct view_opens *opens, const struct name_use *use);
void view_opens_note_removal(struct view_opens *opens, const struct name_use *use);
