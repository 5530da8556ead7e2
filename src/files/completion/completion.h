/* The rules in force together with what has been read: all that a mount asks about completion.
 * Any thread may call. */
#pragma once

#include "base/time/clock.h"
#include "files/completion/crash_guard.h"
#include "files/completion/rules.h"

struct completion;

/* Takes over the reference to `rules`, and borrows the rest. */
NEVER_NULL struct completion *completion_new(struct rules *rules, struct catalog *catalog,
                                             struct clock *clock, struct bus *bus,
                                             struct in_flight *in_flight);
void completion_free(struct completion *completion);
/* Gives the files that have crashed servers another chance. */
void completion_pardon(struct completion *completion);
/* Takes over the reference, and pardons. */
void completion_set_rules(struct completion *completion, struct rules *rules);
/* A reference, for the caller to release. */
struct rules *completion_rules(struct completion *completion);
struct catalog *completion_catalog(struct completion *completion);

/* A number for one pass over a directory. */
uint64_t completion_new_listing(struct completion *completion);
void completion_judge(struct completion *completion, const struct source_file *file,
                      uint64_t listing, struct judgement *judgement);
bool completion_should_read(struct completion *completion, const struct source_file *file);

/* The path of the log that it belongs to. */
NEVER_NULL char *completion_log_of(struct completion *completion, const struct source_file *file,
                                   const struct judgement *judgement);
bool completion_goes_by_rotation(struct completion *completion, const char *path);
/* Whether reads could have a say in the state of a file at this path, or are asked for. */
bool completion_goes_by_reads(struct completion *completion, const char *path);
bool completion_counts_reader(struct completion *completion, const char *path, uid_t reader);
/* As catalog_note_read. True if the file has now been read to its end. */
bool completion_note_read(struct completion *completion, const struct source_file *file,
                          int64_t from, const char *bytes, int64_t size);
/* Publishes EVENT_CHANGED. */
void completion_note_change(struct completion *completion, const char *path);

/* A look at the entries of one directory, which spares asking the source about each. */
struct prefilter {
    struct completion *completion;
    struct rules *rules; /* NULL if it gives no hints */
    int directory;
    int64_t now;
};

/* It should be brief, since it keeps to the rules and the time of its beginning. */
struct prefilter prefilter_begin(struct completion *completion, int directory, uint64_t listing);
/* Agrees with completion_judge, or gives HINT_NONE. `inode` is from a regular file's entry. */
enum hint prefilter_judge(const struct prefilter *prefilter, const char *path, uint64_t inode);
void prefilter_end(struct prefilter *prefilter);
