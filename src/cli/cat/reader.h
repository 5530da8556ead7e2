/* The lines of one file of a log that are in a range of time. Offsets count unpacked bytes. */
#pragma once

#include "base/records/position.h"
#include "cli/cat/logs.h"

struct reader_options {
    int64_t since, until;    /* INT64_MIN and NEVER for all */
    const char *time_format; /* or NULL; in place of the file's own */
    bool needs_times;        /* even with no range */
    bool waits;              /* a last line is held back until it has its end */
    size_t sharers;          /* how many files are read at once */
};

/* One line, or any number where times are not read. Valid until the next call of its reader. */
struct lines {
    struct slice text;   /* with no data at the end; empty for a table that has just a header */
    struct slice header; /* of the table that they are rows of; else empty */
    int64_t time;        /* of their record; NEVER if that has none, or times are not read */
    bool is_cut;         /* a line of many megabytes comes in pieces, and this is not its last */
};

/* A place between two lines. */
struct read_point {
    struct position position;
    bool knows_bytes; /* else it has only an offset */
    bool is_at_end;
    int64_t time; /* of the record before it, which may be in another file; or NEVER */
};

struct reader;

/* Reads as far as the size that the file was found with, which it borrows. */
NEVER_NULL struct reader *reader_new(struct log_file *file, const struct reader_options *options);
void reader_free(struct reader **slot);
#define AUTO_READER __attribute__((cleanup(reader_free)))

/* Before the first reader_next. `windows` are those of its position, or NULL. */
void reader_start_at(struct reader *reader, const struct read_point *start,
                     const struct position_windows *windows);
/* Likewise: it gives no lines, but ends where they do. */
void reader_pass_over(struct reader *reader);
/* A failure names the file, and may be followed by more calls, which give what can still be read.
 * ESTALE if the file was truncated, or ends before the offset to start at. */
int reader_next(struct reader *reader, struct lines *lines, struct error *error);

/* After all that was given or passed over, or with `before_last`, before the lines that were just
 * given. Fills in `windows`, unless that is NULL. */
struct read_point reader_point(struct reader *reader, bool before_last,
                               struct position_windows *windows);
/* That of a record which was passed over unread is just some time outside the range. */
int64_t reader_time(const struct reader *reader);
/* At its end: whether a last line waits for its end. */
bool reader_holds_back(const struct reader *reader);
