/* Routes what a log file of the source has gained. The file is only read. A writer lasts for one
 * visit, so a log that is idle has none. One thread calls at a time. */
#pragma once

#include "base/os/rights.h"
#include "sink/follow/lineage.h"
#include "sink/namespace/entry.h"
#include "sink/stream/streams.h"

/* Borrows everything. */
struct visit {
    struct lineage lineage;
    struct followed_file file;
    const char *sink;
    const struct way *way; /* to the file */
    bool has_writer;
    bool is_brief; /* it leaves much for another, where it can */
    /* Whole lines wait no longer for the rest of their record: at a flush, unless it plainly goes
     * on, and if the text still ends here. */
    bool flushes;
    int64_t quiet_end;
};

struct visit_outcome {
    int64_t end, unrouted; /* of its text */
    bool has_more;         /* for another visit at once */
    bool needs_polling;    /* it is mapped, or may be a copy, and no event will tell */
    int64_t patience;      /* after which its last whole lines are a record; or 0 */
};

/* `root` is the sink's. Routed records are in their outputs, which are synced. */
int visit_file(const struct streams *streams, struct entry *root, const struct visit *visit,
               struct visit_outcome *outcome, struct error *error);
