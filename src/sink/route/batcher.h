/* Takes one writer's records to their outputs, a batch at a time: begin, add, send. For
 * one thread at a time. */
#pragma once

#include "sink/route/routes.h"

struct batcher;

/* `number` is the writer's. */
NEVER_NULL struct batcher *batcher_new(struct routes *routes, const struct origin *origin,
                                       uint64_t number);
void batcher_free(struct batcher *batcher);

/* Who it is working for, and the header that it has. Borrowed until it changes. */
struct origin batcher_origin(const struct batcher *batcher);
struct slice batcher_header(const struct batcher *batcher);
uint64_t batcher_header_hash(const struct batcher *batcher);
/* Whether no row has followed that header yet. */
bool batcher_header_is_unused(const struct batcher *batcher);
void batcher_restore_header(struct batcher *batcher, struct slice header, bool unused);
/* Its records have been set aside before, and none is diverted for being late. */
void batcher_accept_late(struct batcher *batcher);
void batcher_set_attributes(struct batcher *batcher, struct slice attributes);
int batcher_set_owner(struct batcher *batcher, struct owner owner);

/* How a batch's bytes are to be cut. */
struct batch_rules {
    const struct profile *profile;
    const struct layout *layout; /* changes with a header */
    int64_t now;
    bool reloaded; /* the profile is another than last time */
};

/* `now` is when the bytes arrived. */
int batcher_begin(struct batcher *batcher, int64_t now, struct batch_rules *rules);
/* The bytes are borrowed until the batch is sent. `continues` says that they go on an oversized
 * record. With a `cause`, they are set aside. */
void batcher_add(struct batcher *batcher, const struct cut *cut, bool continues, const char *cause);
/* Takes the whole lines off `text`, if they all go where the last record went. */
void batcher_add_lines(struct batcher *batcher, struct slice *text);
/* Nothing more will come. */
void batcher_add_end(struct batcher *batcher);
/* Writes all of the batch's records, and commits `hooks` with them, or does neither. */
int batcher_send(struct batcher *batcher, struct commit_hooks hooks);

/* Its writer has closed, and so do its outputs if the settings say so. */
void batcher_leave(struct batcher *batcher);
/* Blocks while too many of its outputs are closing. */
void batcher_await_room(struct batcher *batcher);
/* How many places the last batch had. */
size_t batcher_spread(const struct batcher *batcher);
/* The memory that it keeps between batches, and freeing that. */
size_t batcher_footprint(const struct batcher *batcher);
void batcher_trim(struct batcher *batcher);
