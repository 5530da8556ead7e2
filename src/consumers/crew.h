/* The threads that take one consumer its files. They queue nothing: they go through what the book
 * says is owed, again whenever that has changed or a retry is due. Any thread may call. */
#pragma once

#include "consumers/book.h"

struct crew;

struct crew_options {
    struct book *book;
    struct terms *terms; /* it takes a reference */
    const struct consumer *consumer;
    int source;
    const char *outboxes; /* their directory in the mount */
};

NEVER_NULL struct crew *crew_new(const struct crew_options *options);
/* Starts no more, breaks off transfers, and gives commands a moment. Does not wait. */
void crew_stop(struct crew *crew);
void crew_free(struct crew *crew);
const struct consumer *crew_consumer(const struct crew *crew);

/* Has it look again. With `hurry`, also at the files that have failed. Never calls the book. */
void crew_alert(struct crew *crew, bool hurry);
/* Waits until every file has had a try, or until `deadline`, which is monotonic. */
void crew_settle(struct crew *crew, int64_t deadline);
/* Adds its last error, if there is one. */
void crew_describe(struct crew *crew, json_t *object);
