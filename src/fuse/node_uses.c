/* What hangs on a node: its handles, its backing file and its entry in the sink. */
#include "fuse/nodes_private.h"

#include "os/thread.h"

static size_t handle_count(const struct node *node)
{
    return node->use ? node->use->handles.count : 0;
}

/* `node` is NULL for a new one. */
static struct node *count_entry_lookup(struct nodes *nodes, struct node *node, uint64_t number,
                                       void *entry)
{
    if (!node) {
        node = nodes_add(nodes, AREA_SINK, 0, number, 0);
        node->use->entry = entry;
    }
    node_count_lookup(node);
    node->use->references++;
    return node;
}

struct node *nodes_look_up_entry(struct nodes *nodes, uint64_t number, void *entry)
{
    GUARD(&nodes->lock);
    struct node *node = nodes_first_of(nodes, number);
    while (node && node_entry(node) != entry)
        node = nodes_next_of(nodes, node);
    return count_entry_lookup(nodes, node, number, entry);
}

static bool is_free_for(const struct node *node, pid_t looker)
{
    return handle_count(node) == 0 && (!node->use->looker || node->use->looker == looker);
}

struct node *nodes_look_up_entry_for(struct nodes *nodes, uint64_t number, void *entry,
                                     pid_t looker)
{
    GUARD(&nodes->lock);
    struct node *node = nodes_first_of(nodes, number);
    while (node && !(node_entry(node) == entry && is_free_for(node, looker)))
        node = nodes_next_of(nodes, node);
    node = count_entry_lookup(nodes, node, number, entry);
    node->use->looker = looker;
    return node;
}

/* In this order, because a kill must not lose an id, and releasing one twice does no harm. */
static void drop_unused_backing(struct node *node, backing_releaser *release_backing, void *context)
{
    if (handle_count(node) > 0 || (!node->slot->decided && !node->slot->backing_id))
        return;
    if (node->slot->backing_id)
        release_backing(context, node->slot->backing_id);
    node->slot->decided = false;
    node->slot->backing_id = 0;
}

uint64_t nodes_forget(struct nodes *nodes, struct node *node, uint64_t lookups)
{
    GUARD(&nodes->lock);
    if (node->slot->lookups != COUNTLESS)
        node->slot->lookups -= (uint32_t)MIN(lookups, node->slot->lookups);
    uint64_t dropped = 0;
    if (node->use && node->use->references > node->slot->lookups) {
        dropped = node->use->references - node->slot->lookups;
        node->use->references -= dropped;
    }
    nodes_remove_if_unused(nodes, node);
    return dropped;
}

void nodes_find_entries(struct nodes *nodes, void *(*find)(void *context, uint64_t number),
                        void *context)
{
    SLOTS_EACH (index, nodes->slots) {
        struct node *node = slots_side_at(nodes->slots, index);
        if (node_area(node) != AREA_SINK)
            continue;
        node->use->entry = find(context, node_file(node));
        node->use->references = node->use->entry != NULL;
        node->slot->lookups = node->use->entry ? node->slot->lookups : 0;
    }
}

void nodes_end_takeover(struct nodes *nodes, const struct node_leftovers *leftovers)
{
    SLOTS_EACH (index, nodes->slots) {
        struct node *node = slots_side_at(nodes->slots, index);
        if (node->slot->lookups == 0 && node->use && node->use->references > 0) {
            node->use->references = 0;
            leftovers->release_entry(node->use->entry, 1);
        }
        GUARD(&nodes->lock);
        drop_unused_backing(node, leftovers->release_backing, leftovers->context);
        nodes_remove_if_unused(nodes, node);
    }
}

bool nodes_use_backing(const struct nodes *nodes, int backing_id)
{
    SLOTS_EACH (index, nodes->slots)
        if (((const struct node_slot *)slots_at(nodes->slots, index))->backing_id == backing_id)
            return true;
    return false;
}

void nodes_add_handle(struct nodes *nodes, struct handle *handle)
{
    GUARD(&nodes->lock);
    struct node *node = handle->node = nodes_find(nodes, handle->slot->node);
    ASSERT(node);
    if (!node->use)
        node->use = NEW(struct use);
    list_append(&node->use->handles, &handle->link);
    node->use->looker = 0;
    node->use->writers += handle->slot->writes;
    node->holds++;
}

void nodes_remove_handle(struct nodes *nodes, struct handle *handle,
                         backing_releaser *release_backing, void *context)
{
    struct node *node = handle->node;
    GUARD(&nodes->lock);
    list_remove(&node->use->handles, &handle->link);
    node->use->writers -= handle->slot->writes;
    if (handle_count(node) == 0 && node_area(node) != AREA_SINK) {
        free(node->use);
        node->use = NULL;
    }
    drop_unused_backing(node, release_backing, context);
    nodes_let_go(nodes, node);
}

int nodes_backing_id(struct nodes *nodes, struct node *node, int (*make)(void *context),
                     void *context)
{
    GUARD(&nodes->lock);
    if (!node->slot->decided)
        node->slot->backing_id = make(context);
    node->slot->decided = true;
    return node->slot->backing_id;
}

int nodes_copy_descriptor(struct nodes *nodes, const struct node *node)
{
    GUARD(&nodes->lock);
    const struct handle *handle =
        node->use ? LIST_FIRST(&node->use->handles, struct handle, link) : NULL;
    return handle ? checked_fd(fcntl(handle->slot->fd, F_DUPFD_CLOEXEC, 0)) : -ESTALE;
}

bool nodes_is_open(struct nodes *nodes, const struct node *node)
{
    GUARD(&nodes->lock);
    return handle_count(node) > 0;
}

bool nodes_has_writer(struct nodes *nodes, const struct node *node)
{
    GUARD(&nodes->lock);
    for (const struct node *twin = nodes_first_of(nodes, node_file(node)); twin;
         twin = nodes_next_of(nodes, twin))
        if (twin->use && twin->use->writers > 0)
            return true;
    return false;
}
