/* The workers of each consumer that has a command or a destination. Any thread may call. */
#pragma once

#include "consumers/book.h"

struct crews;

/* Borrows all but `outboxes`, their directory in the mount. */
NEVER_NULL struct crews *crews_new(struct book *book, struct bus *bus, int source,
                                   const char *outboxes);
/* Once the mount is usable, and after each reload: brings them in line with the book's terms. One
 * caller at a time, as for the next. */
void crews_renew(struct crews *crews);
void crews_stop(struct crews *crews);
/* Once they have stopped and the book tells of nothing any more. */
void crews_free(struct crews *crews);

/* Tries the files that have failed again. */
void crews_hurry(struct crews *crews);
/* Waits until every file has had a try, or for `patience`. Not beside crews_renew. */
void crews_settle(struct crews *crews, int64_t patience);
/* Adds the last errors to what book_describe gave. */
void crews_describe(struct crews *crews, json_t *consumers);
