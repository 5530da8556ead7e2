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

const char *place_prefix(const char *place)
{
    return place + strlen(place) + 1;
}

const char *place_suffix(const char *place)
{
    return place_prefix(place_prefix(place));
}

const char *group_place(const struct batch *batch, const struct group *group)
{
    return batch->text.data + group->text_at;
}

struct slice group_header(const struct batch *batch, const struct group *group)
{
    return (struct slice){group_place(batch, group) + group->placement.place.size,
                          group->placement.header.size};
}

static bool goes_there(const struct batch *batch, const struct group *group,
                       const struct placement *there)
{
    const struct placement *own = &group->placement;
    return own->set_aside == there->set_aside && own->header_hash == there->header_hash &&
           own->oversized == there->oversized &&
           slice_equals((struct slice){group_place(batch, group), own->place.size}, there->place);
}

void batch_place(struct batch *batch, const struct placement *placement)
{
    uint64_t hash = hash_bytes(placement->place.data, placement->place.size);
    int32_t *bucket = &batch->buckets[hash % BATCH_BUCKETS];
    for (int32_t next = *bucket; next != 0; next = batch->groups.items[next - 1].next_in_bucket) {
        batch->last_group = (size_t)next - 1;
        const struct group *group = &batch->groups.items[next - 1];
        if (group->hash == hash && goes_there(batch, group, placement))
            return;
    }
    struct group group = {.placement = *placement,
                          .text_at = batch->text.size,
                          .hash = hash,
                          .next_in_bucket = *bucket,
                          .first = NO_INDEX};
    group.placement.place.data = group.placement.header.data = NULL;
    batch->last_group = batch->groups.count;
    ARRAY_PUSH(&batch->groups, group);
    *bucket = (int32_t)batch->groups.count;
    buffer_add(&batch->text, placement->place.data, placement->place.size);
    buffer_add(&batch->text, placement->header.data, placement->header.size);
}

static inline void add_record(struct batch *batch, struct group *group, struct slice record)
{
    int32_t index = (int32_t)batch->records.count;
    ARRAY_PUSH(&batch->records,
               (struct batch_record){record.data, (uint32_t)record.size, NO_INDEX});
    *(group->first == NO_INDEX ? &group->first : &batch->records.items[group->last].next) = index;
    group->last = index;
}

void batch_add(struct batch *batch, struct slice record, bool ends)
{
    struct group *group = &batch->groups.items[batch->last_group];
    add_record(batch, group, record);
    group->ends = ends;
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

int64_t batch_move(struct batch *batch, size_t group)
{
    struct group *to = &batch->groups.items[batch->last_group];
    struct group *from = &batch->groups.items[group];
    int64_t count = 0;
    for (int32_t next = from->first; next != NO_INDEX; next = batch->records.items[next].next)
        count++;
    *(to->first == NO_INDEX ? &to->first : &batch->records.items[to->last].next) = from->first;
    to->last = from->last;
    from->first = NO_INDEX;
    return count;
}
