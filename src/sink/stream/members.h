/* A log that is packed as it is written, as nginx's is: a row of gzip members or zstd frames, each
 * complete in itself. No text of a member is given out before its end has been checked. */
#pragma once

#include "base/error.h"
#include "base/units.h"
#include "sink/stream/journal_file.h"

/* A file that starts with a longer one is an archive. */
#define LARGEST_FIRST_MEMBER MIB

bool starts_as_member(struct slice bytes);

/* Whether a file starts with a whole member of text, or may yet turn out to. */
enum first_member { FIRST_MEMBER_NONE, FIRST_MEMBER_UNFINISHED, FIRST_MEMBER_TEXT };
enum first_member first_member_of(struct slice bytes);
enum first_member first_member_in(const struct journal_file *file, int64_t from, int64_t until);

struct member_end {
    size_t packed, text;
};

/* Starts zeroed. */
struct members {
    struct buffer text;
    ARRAY(struct member_end) ends;
    struct slice damaged; /* what follows those, up to the next sound one */
    struct error cause;   /* of that */
    bool has_more;        /* another reading may find more behind all this */
};

/* Reads the whole members at the start of `bytes`, until it has more than `enough` text. Unless
 * that `is_all`, the last may be unfinished. A plain line counts as a member. */
void members_read(struct members *members, struct slice bytes, bool is_all, size_t enough);
/* Where the last member ends that has no more than `text` bytes up to its end. */
struct member_end members_end_within(const struct members *members, size_t text);
void members_free(struct members *members);
#define AUTO_MEMBERS __attribute__((cleanup(members_free)))
