/* A copy that logrotate has made of a routed file in the sink underneath, packed or not.
 *
 * It has the name of that file with a number, a date or a packing's extension behind it, and the
 * same offsets: first the hole, and then what had not been routed. Of that rest, it must give only
 * what its original has lost, as to `copytruncate`. So all else is made a hole too, and it is then
 * routed like any file. */
#pragma once

#include "sink/journal/journals.h"

struct underneath_copy {
    int directory;    /* that has it */
    int drafts;       /* a directory on the same disk that no user can reach */
    const char *path; /* in the sink */
    /* These two are replaced if it is unpacked. */
    int *fd;
    struct file_status *status;
};

enum copy_verdict { COPY_READY, COPY_UNPACKED, COPY_UNFINISHED };

/* For any file, before it is followed; one that is no such copy is left as it is. Returns a verdict
 * or a negative errno. May wait for routing. One thread calls at a time. */
int underneath_copy_trim(struct journals *journals, const struct underneath_copy *copy);
