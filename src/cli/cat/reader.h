/* The lines of one file of a log that are in a range of time. Offsets count unpacked bytes. */
#pragma once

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
    int64_t end;         /* the offset after them */
    bool is_cut;         /* a line of many megabytes comes in pieces, and this is not its last */
};

struct reader;

/* Reads as far as the size that the file was found with. Of a local file it borrows only the
 * descriptor, so it may outlast log_refresh; of an archived one, `file` itself. */
NEVER_NULL struct reader *reader_new(struct log_file *file, const struct reader_options *options);
void reader_free(struct reader **slot);
#define AUTO_READER __attribute__((cleanup(reader_free)))

/* Before the first reader_next: the line to start at, and the time of the record before it, which
 * may be in another file. They are 0 and NEVER unless set. */
void reader_start_at(struct reader *reader, int64_t offset, int64_t time);
/* A failure names the file, and may be followed by more calls, which give what can still be read.
 * ESTALE if the file was truncated, or ends before the offset to start at. */
int reader_next(struct reader *reader, struct lines *lines, struct error *error);
/* Lets reader_next go on with what the file has gained, and sets `waits` anew. ESTALE if it was
 * truncated, also if it has filled again. */
int reader_resume(struct reader *reader, bool waits, struct error *error);

/* After all that was given or passed over: what reader_start_at needs to go on from here. The time
 * of a record that was passed over unread is just some time outside the range. */
int64_t reader_offset(const struct reader *reader);
int64_t reader_time(const struct reader *reader);
