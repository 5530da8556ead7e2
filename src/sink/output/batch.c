#include "sink/output/batch.h"

#include "util/hash.h"

void batch_clear(struct batch *batch)
{
    for (size_t i = 0; i < batch->groups.count; i++)
        batch->buckets[batch->groups.items[i].hash % BATCH_BUCKETS] = 0;
    batch->records.count = batch->groups.count = batch->text.size = 0;
    batch->irregular = false;
}

void batch_free(struct batch *batch)
{
    free(batch->records.items);
    free(batch->groups.items);
    buffer_free(&batch->text);
    *batch = (struct batch){0};
}

size_t batch_footprint(const struct batch *batch)
{
    return batch->records.capacity * sizeof(struct batch_record) +
           batch->groups.capacity * sizeof(struct group) + batch->text.capacity;
}

const char *group_place(const struct batch *batch, const struct group *group)
{
    return batch->text.data + group->place_at;
}

struct slice group_header(const struct batch *batch, const struct group *group)
{
    return (struct slice){group_place(batch, group) + group->place_size, group->header_size};
}

/* What goes to the error directory goes unchanged, under no header. */
static size_t find_group(struct batch *batch, const struct router *router, uint64_t oversized)
{
    const struct route *route = &router->route;
    bool headed = route->outcome != OUTCOME_ERROR && router->fields.header.size > 0;
    uint64_t header_hash = headed ? router->fields.header_hash : 0;
    uint64_t hash = hash_bytes(route->place.data, route->place.size);
    int32_t *bucket = &batch->buckets[hash % BATCH_BUCKETS];
    for (int32_t next = *bucket; next != 0; next = batch->groups.items[next - 1].next_in_bucket) {
        const struct group *group = &batch->groups.items[next - 1];
        if (group->hash == hash &&
            (group->outcome == OUTCOME_ERROR) == (route->outcome == OUTCOME_ERROR) &&
            group->header_hash == header_hash && group->oversized == oversized &&
            slice_equals((struct slice){group_place(batch, group), group->place_size},
                         buffer_slice(&route->place)))
            return (size_t)next - 1;
    }
    ARRAY_PUSH(&batch->groups, (struct group){
                                   .hash = hash,
                                   .next_in_bucket = *bucket,
                                   .first = NO_INDEX,
                                   .place_at = batch->text.size,
                                   .place_size = route->place.size,
                                   .header_size = headed ? router->fields.header.size : 0,
                                   .header_hash = header_hash,
                                   .outcome = route->outcome,
                                   .diverted = route->diverted,
                                   .windowed = route->windowed,
                                   .deadline = route->deadline,
                                   .closes = route->closes,
                                   .oversized = oversized,
                               });
    *bucket = (int32_t)batch->groups.count;
    buffer_add(&batch->text, route->place.data, route->place.size);
    buffer_add(&batch->text, router->fields.header.data, headed ? router->fields.header.size : 0);
    return batch->groups.count - 1;
}

static inline void add_record(struct batch *batch, struct group *group, struct slice record)
{
    int32_t index = (int32_t)batch->records.count;
    ARRAY_PUSH(&batch->records,
               (struct batch_record){record.data, (uint32_t)record.size, NO_INDEX});
    *(group->first == NO_INDEX ? &group->first : &batch->records.items[group->last].next) = index;
    group->last = index;
}

void batch_add(struct batch *batch, struct router *router, const struct cut *cut,
               uint64_t oversized)
{
    struct route *route = &router->route;
    bool fragment = cut->kind == CUT_FRAGMENT || cut->kind == CUT_LAST_FRAGMENT;
    if (route->moved || fragment || batch->groups.count == 0)
        batch->last_group = find_group(batch, router, fragment ? oversized : 0);
    route->moved = fragment;
    struct group *group = &batch->groups.items[batch->last_group];
    add_record(batch, group, route->record);
    group->ends = cut->kind == CUT_LAST_FRAGMENT;
    batch->irregular |= !cut->one_line && !fragment;
}

int64_t batch_add_lines(struct batch *batch, struct slice *text)
{
    struct group *group = &batch->groups.items[batch->last_group];
    struct slice rest = *text;
    int64_t count = 0;
    for (const char *end; (end = memchr(rest.data, '\n', rest.size)); count++) {
        size_t size = (size_t)(end - rest.data) + 1;
        add_record(batch, group, (struct slice){rest.data, size});
        rest = slice_from(rest, size);
    }
    *text = rest;
    return count;
}

int64_t batch_set_aside(struct batch *batch, size_t group, struct router *router)
{
    size_t index = find_group(batch, router, 0);
    struct group *to = &batch->groups.items[index];
    struct group *from = &batch->groups.items[group];
    int64_t count = 0;
    for (int32_t next = from->first; next != NO_INDEX; next = batch->records.items[next].next)
        count++;
    *(to->first == NO_INDEX ? &to->first : &batch->records.items[to->last].next) = from->first;
    to->last = from->last;
    from->first = NO_INDEX;
    return count;
}
