/* What has been printed of each log. Reading goes in rounds: files are found, get their marks, and
 * are printed from those. */
#pragma once

#include "cli/cat/marks.h"

struct origins {
    struct log_origin *items;
    size_t count, capacity;
};

struct cursor {
    struct hash logs; /* of struct log_marks */
    int64_t began;    /* an output's id from that time */
    bool goes_on;     /* in this run or a later one, so a line with no end waits for it */
    bool follows;
    int64_t search_at; /* monotonic: when a search is due though nothing changes; or NEVER */
};

void cursor_start(struct cursor *cursor, bool goes_on, bool follows);
void cursor_free(struct cursor *cursor);
NEVER_NULL struct log_marks *cursor_log(struct cursor *cursor, const char *key);
void cursor_search_in(struct cursor *cursor, int64_t delay);

/* After a whole search. False if another must show whether records are gone. */
bool cursor_match(struct cursor *cursor, const struct origins *origins, struct logs *logs);
/* After the last of those. Unless it was `complete`, nothing is taken for gone. False, after saying
 * so, if records are or may be. */
bool cursor_adopt(struct cursor *cursor, struct logs *logs, bool complete);
/* These two take their place when only some files have changed. The first is for outputs, and is as
 * sequences_are_in_order. The second adds the other known files at `paths`, a set of hashes, and is
 * false if that takes a whole search. */
bool cursor_adopt_outputs(struct cursor *cursor, struct logs *logs, struct strings *paths);
bool cursor_adopt_changed(struct cursor *cursor, struct logs *logs, const struct hash *paths);
/* Once they are printed. */
void cursor_end_round(struct cursor *cursor, struct logs *logs);
