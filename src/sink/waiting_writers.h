/* Writers that hold whole lines back, because more of their record may come or because they could
 * not be written. Each is kept alive, and told when its time is up. Any thread may call. */
#pragma once

#include "sink/core.h"

struct waiting_writer {
    struct deadline until;
    struct writer *writer;
};

struct waiting_writers *waiting_writers_new(struct sink *sink);
void waiting_writers_free(struct waiting_writers *waiting);

/* NEVER ends the wait. The caller has a reference to the writer. */
void waiting_writers_set(struct waiting_writers *waiting, struct waiting_writer *writer,
                         int64_t until);
int waiting_writers_flush(struct waiting_writers *waiting);
/* Writes out what the last mount's writers were holding. */
int waiting_writers_recover(struct waiting_writers *waiting);
