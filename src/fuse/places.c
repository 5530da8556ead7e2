#include "fuse/places.h"

#include <string.h>

#include "util/assert.h"

enum { PIECE_SIZE = 26 };

/* A long name goes on in further pieces. */
struct piece {
    slot_generation generation;
    uint32_t parent, next;
    uint16_t length; /* from here to the name's end */
    char text[PIECE_SIZE];
};

static struct piece *piece_at(const struct slots *places, uint32_t index)
{
    return slots_at(places, index);
}

static size_t text_size(const struct piece *piece)
{
    return MIN((size_t)piece->length, PIECE_SIZE);
}

struct slots *place_table_new(void)
{
    return slots_new(REGION_NAMES, sizeof(struct piece), 0);
}

uint32_t place_add(struct slots *places, uint32_t parent, const char *name)
{
    size_t length = strlen(name);
    uint32_t next = 0;
    ASSERT(length <= UINT16_MAX);
    for (size_t count = length / PIECE_SIZE + 1; count > 0; count--) {
        size_t start = (count - 1) * PIECE_SIZE;
        uint32_t index = slots_reserve(places);
        struct piece *piece = piece_at(places, index);
        piece->parent = parent;
        piece->next = next;
        piece->length = (uint16_t)(length - start);
        memcpy(piece->text, name + start, text_size(piece));
        slots_commit(places, index);
        next = index;
    }
    return next;
}

void place_remove(struct slots *places, uint32_t place)
{
    while (place) {
        uint32_t next = piece_at(places, place)->next;
        slots_remove(places, place);
        place = next;
    }
}

void place_keep(const struct slots *places, uint32_t place, bool *kept)
{
    for (; place; place = piece_at(places, place)->next)
        kept[place] = true;
}

void place_remove_others(struct slots *places, const bool *kept)
{
    SLOTS_EACH (index, places)
        if (!kept[index])
            slots_remove(places, index);
}

uint32_t place_parent(const struct slots *places, uint32_t place)
{
    return piece_at(places, place)->parent;
}

size_t place_name_length(const struct slots *places, uint32_t place)
{
    return piece_at(places, place)->length;
}

bool place_has_name(const struct slots *places, uint32_t place, const char *name)
{
    if (strlen(name) != place_name_length(places, place))
        return false;
    for (size_t start = 0; place; start += PIECE_SIZE) {
        const struct piece *piece = piece_at(places, place);
        if (memcmp(piece->text, name + start, text_size(piece)) != 0)
            return false;
        place = piece->next;
    }
    return true;
}

void place_copy_name(const struct slots *places, uint32_t place, char *to)
{
    for (size_t start = 0; place; start += PIECE_SIZE) {
        const struct piece *piece = piece_at(places, place);
        memcpy(to + start, piece->text, text_size(piece));
        place = piece->next;
    }
}
