/* sink.current.link: the symbolic link that leads to a stream's newest output. A failure is only
 * logged, since no record depends on it. Any thread may call. */
#pragma once

#include "sink/output/policy.h"
#include "sink/output/store.h"

/* Points the row's link at its temporary name. If its window `is_over`, it leaves the link to an
 * open file of another directory. It never takes one from another user's file of another sink. */
void link_take(const struct store *store, const struct output_row *row,
               const struct output_policy *policy, uid_t owner, bool is_over);
/* If the link leads to the row's file `from`, points it at `to` there, or with NULL removes it.
 * Call while `from` is still taken, or the link could be that of the next file with this name. */
void link_hand_on(const struct store *store, const struct output_row *row, const char *from,
                  const char *to);
/* Anyone can read a link. So one whose target shows the values of a `file` that is not for everyone
 * is kept at this path, in a closed directory, and `link` leads there. */
NEVER_NULL char *link_closed_for(const char *link, struct owner file);
