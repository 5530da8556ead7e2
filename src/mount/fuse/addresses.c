#include "mount/fuse/addresses.h"

#include <string.h>

#include "base/assert.h"

static struct name_piece *piece_at(const struct slots *addresses, uint32_t index)
{
    return slots_at(addresses, index);
}

static size_t text_size(const struct name_piece *piece)
{
    return MIN((size_t)piece->length, NAME_PIECE_SIZE);
}

struct slots *address_table_new(void)
{
    return slots_new(REGION_NAMES, sizeof(struct name_piece), 0);
}

uint32_t address_add(struct slots *addresses, uint32_t parent, const char *name)
{
    size_t length = strlen(name);
    uint32_t next = 0;
    ASSERT(length <= UINT16_MAX);
    for (size_t count = length / NAME_PIECE_SIZE + 1; count > 0; count--) {
        size_t start = (count - 1) * NAME_PIECE_SIZE;
        uint32_t index = slots_reserve(addresses);
        struct name_piece *piece = piece_at(addresses, index);
        piece->parent = parent;
        piece->next = next;
        piece->length = (uint16_t)(length - start);
        memcpy(piece->text, name + start, text_size(piece));
        slots_commit(addresses, index);
        next = index;
    }
    return next;
}

void address_remove(struct slots *addresses, uint32_t address)
{
    while (address) {
        uint32_t next = piece_at(addresses, address)->next;
        slots_remove(addresses, address);
        address = next;
    }
}

void address_keep(const struct slots *addresses, uint32_t address, bool *kept)
{
    for (; address; address = piece_at(addresses, address)->next)
        kept[address] = true;
}

void address_remove_others(struct slots *addresses, const bool *kept)
{
    SLOTS_EACH (index, addresses)
        if (!kept[index])
            slots_remove(addresses, index);
}

uint32_t address_parent(const struct slots *addresses, uint32_t address)
{
    return piece_at(addresses, address)->parent;
}

size_t address_name_length(const struct slots *addresses, uint32_t address)
{
    return piece_at(addresses, address)->length;
}

bool address_has_name(const struct slots *addresses, uint32_t address, const char *name)
{
    if (strlen(name) != address_name_length(addresses, address))
        return false;
    for (size_t start = 0; address; start += NAME_PIECE_SIZE) {
        const struct name_piece *piece = piece_at(addresses, address);
        if (memcmp(piece->text, name + start, text_size(piece)) != 0)
            return false;
        address = piece->next;
    }
    return true;
}

void address_copy_name(const struct slots *addresses, uint32_t address, char *to)
{
    for (size_t start = 0; address; start += NAME_PIECE_SIZE) {
        const struct name_piece *piece = piece_at(addresses, address);
        memcpy(to + start, piece->text, text_size(piece));
        address = piece->next;
    }
}
