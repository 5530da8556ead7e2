#include "sink/output/batch.h"

#include "base/hash.h"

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

const char *place_link(const char *place)
{
    return place_prefix(place_suffix(place));
}

int64_t batch_count(const struct batch *batch, const struct group *group)
{
    int64_t count = 0;
    for (int32_t index = group->first; index != NO_INDEX; index = batch->records.items[index].next)
        count += batch->records.items[index].count;
    return count;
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

struct slice group_label(const struct batch *batch, const struct group *group)
{
    const struct slice header = group_header(batch, group);
    return (struct slice){header.data + header.size, group->placement.label.size};
}

static bool goes_there(const struct batch *batch, const struct group *group,
                       const struct placement *there)
{
    const struct placement *own = &group->placement;
    return own->set_aside == there->set_aside && own->header_hash == there->header_hash &&
           own->oversized == there->oversized && own->label_hash == there->label_hash &&
           slice_equals((struct slice){group_place(batch, group), own->place.size}, there->place);
}

void batch_place(struct batch *batch, const struct placement *placement)
{
    uint64_t hash = placement->place_hash
                        ? placement->place_hash
                        : hash_bytes(placement->place.data, placement->place.size);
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
    group.placement.place.data = group.placement.header.data = group.placement.label.data = NULL;
    batch->last_group = batch->groups.count;
    ARRAY_PUSH(&batch->groups, group);
    *bucket = (int32_t)batch->groups.count;
    buffer_add(&batch->text, placement->place.data, placement->place.size);
    buffer_add(&batch->text, placement->header.data, placement->header.size);
    buffer_add(&batch->text, placement->label.data, placement->label.size);
}

static inline void add_record(struct batch *batch, struct group *group, struct slice record,
                              uint32_t count)
{
    int32_t index = (int32_t)batch->records.count;
    ARRAY_PUSH(&batch->records,
               (struct batch_record){record.data, (uint32_t)record.size, count, NO_INDEX});
    *(group->first == NO_INDEX ? &group->first : &batch->records.items[group->last].next) = index;
    group->last = index;
}

void batch_add(struct batch *batch, struct slice record, bool ends)
{
    struct group *group = &batch->groups.items[batch->last_group];
    add_record(batch, group, record, 1);
    group->ends = ends;
}

/* Compared all at once, with whatever vector instructions the processor always has. */
typedef unsigned char lanes __attribute__((vector_size(16)));

/* -1 for each line end, and else 0. */
static inline lanes line_ends_in(const char *data, size_t part)
{
    lanes bytes;
    memcpy(&bytes, data + part * sizeof bytes, sizeof bytes);
    return (lanes)(bytes == '\n');
}

static uint32_t count_line_ends(struct slice text)
{
    enum { STEP = 4 * sizeof(lanes), STEPS_BEFORE_OVERFLOW = UINT8_MAX / 4 };
    uint32_t count = 0;
    while (text.size >= STEP) {
        lanes sums = {0};
        for (size_t steps = MIN(text.size / STEP, STEPS_BEFORE_OVERFLOW); steps > 0; steps--) {
            sums -= line_ends_in(text.data, 0) + line_ends_in(text.data, 1) +
                    line_ends_in(text.data, 2) + line_ends_in(text.data, 3);
            text = slice_from(text, STEP);
        }
        for (size_t lane = 0; lane < sizeof sums; lane++)
            count += sums[lane];
    }
    for (size_t i = 0; i < text.size; i++)
        count += text.data[i] == '\n';
    return count;
}

int64_t batch_add_lines(struct batch *batch, struct slice *text)
{
    const char *last = memrchr(text->data, '\n', text->size);
    if (!last)
        return 0;
    struct slice lines = {text->data, (size_t)(last - text->data) + 1};
    uint32_t count = count_line_ends(lines);
    add_record(batch, &batch->groups.items[batch->last_group], lines, count);
    *text = slice_from(*text, lines.size);
    return count;
}

int64_t batch_move(struct batch *batch, size_t group)
{
    struct group *to = &batch->groups.items[batch->last_group];
    struct group *from = &batch->groups.items[group];
    int64_t count = batch_count(batch, from);
    *(to->first == NO_INDEX ? &to->first : &batch->records.items[to->last].next) = from->first;
    to->last = from->last;
    from->first = NO_INDEX;
    return count;
}
