/* The unpacked bytes of one file of a log, here or in an archive. */
#pragma once

#include "base/records/pack.h"
#include "cli/cat/logs.h"

struct scan;

/* Goes as far as the size that the file was found with, which it borrows. `sharers` is how many are
 * read at once, and so share the memory. */
NEVER_NULL struct scan *scan_new(struct log_file *file, size_t sharers);
void scan_free(struct scan *scan);

/* Before all that follows. A table costs an archive a request, so it is read only if wanted. */
int scan_open(struct scan *scan, bool wants_table, struct error *error);
/* ESTALE if a plain file here lacks these bytes before `offset`. */
int scan_expect(struct scan *scan, int64_t offset, struct slice before, struct error *error);
/* NULL if it has none. */
const struct pack_table *scan_table(const struct scan *scan);

/* Reading goes on at `from`. With a table it stops at `to`, the end of a part or NEVER, and nothing
 * beyond that is fetched. */
void scan_select(struct scan *scan, int64_t from, int64_t to);
/* 0 at the end. After a failure it goes on with the next part, if that can be found. */
ssize_t scan_read(struct scan *scan, char *out, size_t room, struct error *error);
/* Of the next byte. */
int64_t scan_offset(const struct scan *scan);
