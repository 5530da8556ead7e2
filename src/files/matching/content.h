/* Reads a file once, a piece at a time, to learn what it holds. For one thread at a time. */
#pragma once

#include "state/index_rows.h"

struct content_reader;

/* Borrows `fd`, of which the first `size` bytes count. `modified` gives a year to times that have
 * none. Unless it `unpacks`, every file counts as plain, which is the cheap way to `stored_digest`.
 */
NEVER_NULL struct content_reader *content_reader_new(int fd, int64_t size, int64_t modified,
                                                     bool unpacks);
void content_reader_free(struct content_reader **slot);
#define AUTO_CONTENT_READER __attribute__((cleanup(content_reader_free)))

/* Reads or unpacks about `*budget` bytes, and takes them off it. 1 at the end, with `content`, and
 * else 0. ESTALE if the file has shrunk. */
int content_reader_step(struct content_reader *reader, int64_t *budget, struct content *content);
/* Grows with the time that the rest will take. */
int64_t content_reader_work_left(const struct content_reader *reader);
