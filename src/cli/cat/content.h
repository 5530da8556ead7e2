/* The unpacked bytes of one file of a log, here or in an archive. */
#pragma once

#include "base/records/pack.h"
#include "cli/cat/logs.h"

struct content;

/* Goes as far as the size that the file was found with. Borrows its descriptor, or with none the
 * file itself. `sharers` is how many are read at once, and so share the memory. */
NEVER_NULL struct content *content_new(struct log_file *file, size_t sharers);
void content_free(struct content *content);

/* Before all that follows. A table costs an archive a request, so it is read only if wanted. */
int content_open(struct content *content, bool wants_table, struct error *error);
/* NULL if it has none. */
const struct pack_table *content_table(const struct content *content);

/* Reading goes on at `from`. With a table it stops at `to`, the end of a part or NEVER, and nothing
 * beyond that is fetched. */
void content_select(struct content *content, int64_t from, int64_t to);
/* 0 at the end. After a failure it goes on with the next part, if that can be found. */
ssize_t content_read(struct content *content, char *out, size_t room, struct error *error);
/* Of the next byte. */
int64_t content_offset(const struct content *content);

/* Takes in what a local file has gained, and says when that was. Fails as content_read does. */
int content_grow(struct content *content, bool may_grow, int64_t *modified, struct error *error);
