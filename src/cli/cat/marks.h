/* How far each file of a log has been printed, in a form that outlasts rotation, compression and
 * retention. Outputs of the sink are known by their numbers, and other files by their bytes. */
#pragma once

#include "cli/cat/output.h"

struct mark {
    struct read_point read;
    struct position_windows *windows; /* or NULL */
    bool is_checked;                  /* `windows` are those of the file as it was just found */
    struct output_place place;
    int64_t modified_ns, size; /* stored, as it was last found */
    bool may_grow, waits;
    bool is_found; /* by the latest search */
    /* Only while following. */
    char *path;
    int fd; /* of a file that may grow, so that its last lines outlast its name; or negative */
    bool is_nameless;
};

struct number_range {
    int64_t first, last;
};

/* Of a log's outputs, those up to `last` are printed, unless they are missing or have a mark. */
struct sequence {
    int64_t id;
    uint64_t log; /* as `stamped_log` */
    int64_t last;
    ARRAY(struct number_range) missing;
    bool is_old;           /* what it lacks at the first look was gone before reading began */
    int64_t searched_last; /* `last` after the latest whole search */
    /* What the mount said before the latest search. */
    bool has_answer;
    int64_t answered_last;
    ARRAY(int64_t) open;
};

struct log_marks {
    struct named key;           /* as its log's */
    ARRAY(struct mark *) marks; /* the oldest first */
    ARRAY(struct sequence) sequences;
    int64_t passed_ns; /* files that were last written by then are printed */
    int64_t time;      /* of its last record; or NEVER */
    uint64_t operand;  /* a hash of the path by which it was found */
    /* Only in this run. */
    const struct log_origin *origin; /* or NULL */
    const char *path;
    bool is_new; /* to the cursor, until its first round has ended */
    bool is_told_timeless;
    struct output_log shown;
};

static inline bool mark_is_done(const struct mark *mark)
{
    return mark->read.is_at_end && !mark->may_grow;
}

/* marks.c */

NEVER_NULL struct mark *mark_new(void);
void mark_free(struct mark *mark);
/* Whether a plain file still has the bytes before its mark. */
bool mark_holds(struct mark *mark, struct log_file *file);
/* Gives the file to its mark, and says whether it has anything to read. */
void mark_adopt(struct mark *mark, struct log_file *file, bool waits);
/* Both are for files that are no outputs. The first changes nothing that lasts, and is false if
 * records may be gone. The second gives every file a mark. With `drops` it gives up those that have
 * no file, and is false, after saying so, if records may be gone. */
bool marks_match(struct log *log);
bool marks_adopt(struct log *log, bool waits, bool drops);

/* sequences.c */

/* Gives marks to the outputs that are not printed. `began` is an id from when reading did. */
void sequences_match(struct log *log, int64_t began, bool waits);
/* For a log that has only some of its outputs. False if one has new records, and the one before it,
 * which may have too, is not there; adds its path if that is known. */
bool sequences_are_in_order(const struct log *log, struct strings *paths);
/* After a whole search. False if another must show whether outputs are gone. */
bool sequences_ask(struct log *log, int64_t began);
/* Gives those up. False, after saying so, if they were not printed. */
bool sequences_conclude(struct log *log);
void sequence_free(struct sequence *sequence);
