/* The slots of nodes, and finding them by their files. */
#include "fuse/nodes_private.h"

#include "fuse/addresses.h"
#include "os/thread.h"

uint64_t node_id(const struct node *node)
{
    return slot_id(node->slot, node->index);
}

unsigned node_area(const struct node *node)
{
    return node->slot->area;
}

uint64_t node_file(const struct node *node)
{
    return node->slot->file;
}

void *node_entry(const struct node *node)
{
    return node_area(node) == AREA_SINK ? node->use->entry : NULL;
}

bool node_is_root(const struct node *node)
{
    return !node->slot->address && node_area(node) != AREA_SINK;
}

struct node *node_parent(const struct nodes *nodes, const struct node *node)
{
    uint32_t address = node->slot->address;
    return address ? slots_side_at(nodes->slots, address_parent(nodes->addresses, address)) : NULL;
}

static uint32_t *bucket_of(const struct nodes *nodes, uint64_t file)
{
    return &nodes->buckets[file & (nodes->bucket_count - 1)];
}

static struct node *find_from(const struct nodes *nodes, uint32_t index, uint64_t file)
{
    while (index) {
        struct node *node = slots_side_at(nodes->slots, index);
        if (node_file(node) == file)
            return node;
        index = node->next;
    }
    return NULL;
}

struct node *nodes_first_of(const struct nodes *nodes, uint64_t file)
{
    return find_from(nodes, *bucket_of(nodes, file), file);
}

struct node *nodes_next_of(const struct nodes *nodes, const struct node *node)
{
    return find_from(nodes, node->next, node_file(node));
}

static void enter_bucket(struct nodes *nodes, struct node *node)
{
    uint32_t *bucket = bucket_of(nodes, node_file(node));
    node->next = *bucket;
    *bucket = node->index;
}

static void leave_bucket(struct nodes *nodes, const struct node *node)
{
    uint32_t *link = bucket_of(nodes, node_file(node));
    while (*link != node->index)
        link = &((struct node *)slots_side_at(nodes->slots, *link))->next;
    *link = node->next;
}

static void refill_buckets(struct nodes *nodes)
{
    for (nodes->bucket_count = 64; nodes->bucket_count < slots_last(nodes->slots);)
        nodes->bucket_count *= 2;
    free(nodes->buckets);
    nodes->buckets = xcalloc(nodes->bucket_count, sizeof *nodes->buckets);
    SLOTS_EACH (index, nodes->slots)
        enter_bucket(nodes, slots_side_at(nodes->slots, index));
}

static void rebuild_sides(struct nodes *nodes)
{
    AUTO_FREE bool *kept = xcalloc((size_t)slots_last(nodes->addresses) + 1, sizeof *kept);
    SLOTS_EACH (index, nodes->slots) {
        struct node *node = slots_side_at(nodes->slots, index);
        node->index = index;
        node->slot = slots_at(nodes->slots, index);
        node->use = node_area(node) == AREA_SINK ? NEW(struct use) : NULL;
        address_keep(nodes->addresses, node->slot->address, kept);
        struct node *parent = node_parent(nodes, node);
        if (parent)
            parent->holds++;
    }
    address_remove_others(nodes->addresses, kept);
    refill_buckets(nodes);
}

struct nodes *nodes_new(void)
{
    struct nodes *nodes = NEW(struct nodes);
    mutex_init(&nodes->lock);
    nodes->slots = slots_new(REGION_NODES, sizeof(struct node_slot), sizeof(struct node));
    nodes->addresses = address_table_new();
    rebuild_sides(nodes);
    return nodes;
}

void nodes_free(struct nodes *nodes)
{
    SLOTS_EACH (index, nodes->slots)
        free(((struct node *)slots_side_at(nodes->slots, index))->use);
    slots_free(nodes->slots);
    slots_free(nodes->addresses);
    free(nodes->buckets);
    free(nodes);
}

struct node *nodes_find(const struct nodes *nodes, uint64_t id)
{
    return slots_find(nodes->slots, id);
}

struct node *nodes_add(struct nodes *nodes, unsigned area, uint32_t address, uint64_t file,
                       uint32_t birth)
{
    ASSERT_HELD(&nodes->lock);
    uint32_t index = slots_reserve(nodes->slots);
    struct node *node = slots_side_at(nodes->slots, index);
    struct node_slot *slot = node->slot = slots_at(nodes->slots, index);
    ASSERT(area <= UINT16_MAX);
    atomic_init(&slot->area, (uint16_t)area);
    atomic_init(&slot->address, address);
    slot->file = file;
    slot->birth = birth;
    node->index = index;
    node->use = area == AREA_SINK ? NEW(struct use) : NULL;
    slots_commit(nodes->slots, index);
    if (index > nodes->bucket_count)
        refill_buckets(nodes);
    else
        enter_bucket(nodes, node);
    return node;
}

void node_count_lookup(struct node *node)
{
    if (node->slot->lookups != COUNTLESS)
        node->slot->lookups++;
}

void nodes_remove_if_unused(struct nodes *nodes, struct node *node)
{
    ASSERT_HELD(&nodes->lock);
    while (node && !node_is_root(node) && node->slot->lookups == 0 && node->holds == 0) {
        struct node *parent = node_parent(nodes, node);
        uint32_t address = node->slot->address;
        leave_bucket(nodes, node);
        free(node->use);
        node->use = NULL;
        slots_remove(nodes->slots, node->index);
        address_remove(nodes->addresses, address);
        if (parent)
            parent->holds--;
        node = parent;
    }
}

void nodes_let_go(struct nodes *nodes, struct node *node)
{
    ASSERT(node && node->holds > 0);
    node->holds--;
    nodes_remove_if_unused(nodes, node);
}
