/* The time of each record of a log. It is the first of these that the record has:
 * the field that the rules name; in JSON, `time`, `timestamp`, `@timestamp` or `ts`; the first time
 * in its line by the rules' format; the first in a spelling that leaves no doubt. A line with none
 * belongs to the record before it. */
#pragma once

#include "base/heap.h"
#include "base/time/zone.h"

enum record_layout { LAYOUT_LINES, LAYOUT_TABLE, LAYOUT_TABLE_WITHOUT_HEADER };

/* Borrows its strings, each of which may be NULL. */
struct record_rules {
    zone_t zone;       /* of times that name none */
    int64_t reference; /* such as the file's modification; a missing year is taken from it */
    const char *time_format;
    /* In a table, a column's name, or with no header its number. With a `record_pattern`, the name
     * of a group. Else a path in JSON, such as /a/b. */
    const char *field;
    const char *record_pattern;
    const char *start_pattern; /* a line that does not match belongs to the record before */
    enum record_layout layout;
};

/* Those of a log of which nothing more is known. */
static inline struct record_rules record_rules_default(int64_t reference)
{
    return (struct record_rules){.zone = ZONE_LOCAL, .reference = reference};
}

/* All but `reference`, as bytes to be stored. */
void record_rules_save(const struct record_rules *rules, struct buffer *out);
/* The result borrows from `saved`. False, with `rules` as they were, if it is not sound. */
bool record_rules_load(struct slice saved, struct record_rules *rules);
/* Apart from `zone` and `reference`. */
bool record_rules_equal(const struct record_rules *a, const struct record_rules *b);

/* Both are NEVER while it holds no time. */
struct time_span {
    int64_t earliest, latest;
};

#define NO_TIME_SPAN ((struct time_span){NEVER, NEVER})

static inline void time_span_add(struct time_span *span, int64_t time)
{
    if (time == NEVER)
        return;
    span->latest = span->earliest == NEVER || time > span->latest ? time : span->latest;
    span->earliest = time < span->earliest ? time : span->earliest;
}

/* Reads one file. For one thread at a time. */
struct record_times;

/* Borrows the strings of `rules`. EINVAL for a bad pattern, path or format. */
int record_times_new(const struct record_rules *rules, struct record_times **times,
                     struct error *error);
void record_times_free(struct record_times **slot);
#define AUTO_RECORD_TIMES __attribute__((cleanup(record_times_free)))

enum line_kind {
    LINE_TIMED,
    LINE_UNTIMED,   /* it has the time of the record before, if there is one */
    LINE_OWN,       /* the same, but by the rules it starts a record */
    LINE_CONTINUES, /* the same, and by the rules it does not */
};

/* Whether these lines end inside a quoted cell of a table. Its time may come behind that, so they
 * are best read together with the next. */
bool record_times_row_goes_on(const struct record_times *times, struct slice lines);
/* Takes the next line, with or without its end. Sets `time` only for LINE_TIMED. Lines may be left
 * out between records, except for the first line of a table. */
enum line_kind record_times_read(struct record_times *times, struct slice line, int64_t *time);
/* Whether any time so far has depended on the rules' zone, or on their reference. */
bool record_times_used_zone(const struct record_times *times);
bool record_times_used_reference(const struct record_times *times);
