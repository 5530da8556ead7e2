/* A courier takes one writer's records to their outputs, a round at a time: begin, add, send. For
 * one thread at a time. */
#pragma once

#include "sink/route/routes.h"

struct courier;

/* `number` is the writer's. */
NEVER_NULL struct courier *courier_new(struct routes *routes, const struct origin *origin,
                                       uint64_t number);
void courier_free(struct courier *courier);

/* Who it is working for, and the header that it has. Borrowed until it changes. */
struct origin courier_origin(const struct courier *courier);
struct slice courier_header(const struct courier *courier);
uint64_t courier_header_hash(const struct courier *courier);
/* Whether no row has followed that header yet. */
bool courier_header_is_unused(const struct courier *courier);
void courier_restore_header(struct courier *courier, struct slice header, bool unused);
/* Its records have been set aside before, and none is diverted for being late. */
void courier_replay(struct courier *courier);
void courier_set_attributes(struct courier *courier, struct slice attributes);
int courier_set_owner(struct courier *courier, struct owner owner);

/* How a round's bytes are to be cut. */
struct round {
    const struct profile *profile;
    const struct layout *layout; /* changes with a header */
    int64_t now;
    bool reloaded; /* the profile is another than last time */
};

/* `now` is when the bytes arrived. */
int courier_begin(struct courier *courier, int64_t now, struct round *round);
/* The bytes are borrowed until the round ends. `continues` says that they go on an oversized
 * record. With a `cause`, they are set aside. */
void courier_add(struct courier *courier, const struct cut *cut, bool continues, const char *cause);
/* Takes the whole lines off `text`, if they all go where the last record went. */
void courier_add_lines(struct courier *courier, struct slice *text);
/* Nothing more will come. */
void courier_add_end(struct courier *courier);
/* Writes all of the round's records, and commits the rider with them, or does neither. */
int courier_send(struct courier *courier, struct rider rider);

/* Its writer has closed, and so do its outputs if the settings say so. */
void courier_leave(struct courier *courier);
/* Blocks while too many of its outputs are closing. */
void courier_await_room(struct courier *courier);
/* How many places the last round had. */
size_t courier_spread(const struct courier *courier);
/* The memory that it keeps between rounds, and freeing that. */
size_t courier_footprint(const struct courier *courier);
void courier_trim(struct courier *courier);
