#include "fuse/nodes.h"

#include <stdatomic.h>

#include "fuse/places.h"
#include "os/thread.h"
#include "util/hash.h"

/* What the next server needs to serve it. */
struct node_slot {
    slot_generation generation;
    uint32_t place;   /* 0 for a root, and in the sink */
    uint64_t file;    /* a hash of its device and inode number, or the number of a sink entry */
    uint64_t lookups; /* that the kernel has not forgotten */
    uint32_t birth;   /* a hash of its type and birth time */
    int32_t backing_id;
    _Atomic uint32_t area;
    _Atomic uint32_t reported; /* a stamp */
    atomic_bool unlinked;
    bool is_root;
    bool decided; /* whether its opens use passthrough */
};

struct node {
    struct hash_link link; /* by file */
    uint64_t id;
    struct node_slot *slot;
    void *entry;
    struct list handles;
    uint32_t holds; /* one for each child, each handle and each nodes_hold */
    uint32_t writers;
    _Atomic uint32_t cached; /* a stamp */
    uint64_t references;     /* to its entry: one for each lookup, or for all that were inherited */
};

struct nodes {
    pthread_mutex_t lock;
    struct slots *slots, *places;
    struct hash by_file;
};

static uint64_t inode_hash(const struct file_status *status)
{
    return hash_mix(status->id.device, status->id.inode);
}

static uint32_t birth_hash(const struct file_status *status)
{
    return (uint32_t)hash_mix(status->stat.st_mode & S_IFMT, (uint64_t)status->id.birth_ns);
}

static uint32_t status_stamp(const struct stat *status)
{
    return (uint32_t)hash_mix(
               hash_mix((uint64_t)status->st_size, (uint64_t)timespec_ns(status->st_mtim)),
               (uint64_t)timespec_ns(status->st_ctim)) |
           1;
}

uint64_t node_id(const struct node *node)
{
    return node->id;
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
    return node->entry;
}

bool node_is_root(const struct node *node)
{
    return node->slot->is_root;
}

bool node_is_file(const struct node *node, const struct file_status *status)
{
    return node->slot->file == inode_hash(status) && node->slot->birth == birth_hash(status);
}

bool node_is_unlinked(const struct node *node)
{
    return node->slot->unlinked;
}

void node_set_unlinked(struct node *node)
{
    node->slot->unlinked = true;
}

void node_set_reported(struct node *node, const struct stat *status)
{
    node->slot->reported = status_stamp(status);
}

bool node_was_reported(const struct node *node, const struct stat *status)
{
    return node->slot->reported == status_stamp(status);
}

bool node_renew_cache(struct node *node, const struct stat *status)
{
    return atomic_exchange(&node->cached, status_stamp(status)) == status_stamp(status);
}

static struct node *parent_of(const struct nodes *nodes, const struct node *node)
{
    uint32_t place = node->slot->place;
    return place ? slots_side_at(nodes->slots, place_parent(nodes->places, place)) : NULL;
}

static void rebuild_sides(struct nodes *nodes)
{
    AUTO_FREE bool *kept = xcalloc((size_t)slots_last(nodes->places) + 1, sizeof *kept);
    SLOTS_EACH (index, nodes->slots) {
        struct node *node = slots_side_at(nodes->slots, index);
        node->id = slots_id(nodes->slots, index);
        node->slot = slots_at(nodes->slots, index);
        hash_insert(&nodes->by_file, &node->link, node->slot->file);
        place_keep(nodes->places, node->slot->place, kept);
        struct node *parent = parent_of(nodes, node);
        if (parent)
            parent->holds++;
    }
    place_remove_others(nodes->places, kept);
}

struct nodes *nodes_new(void)
{
    struct nodes *nodes = NEW(struct nodes);
    mutex_init(&nodes->lock);
    nodes->slots = slots_new(REGION_NODES, sizeof(struct node_slot), sizeof(struct node));
    nodes->places = place_table_new();
    rebuild_sides(nodes);
    return nodes;
}

void nodes_free(struct nodes *nodes)
{
    slots_free(nodes->slots);
    slots_free(nodes->places);
    hash_free(&nodes->by_file);
    free(nodes);
}

struct node *nodes_find(const struct nodes *nodes, uint64_t id)
{
    return slots_find(nodes->slots, id);
}

static struct node *add(struct nodes *nodes, unsigned area, uint32_t place, uint64_t file,
                        uint32_t birth)
{
    ASSERT_HELD(&nodes->lock);
    uint32_t index = slots_reserve(nodes->slots);
    struct node *node = slots_side_at(nodes->slots, index);
    struct node_slot *slot = node->slot = slots_at(nodes->slots, index);
    atomic_init(&slot->area, area);
    slot->place = place;
    slot->file = file;
    slot->birth = birth;
    slot->is_root = !place && area != AREA_SINK;
    node->id = slots_commit(nodes->slots, index);
    hash_insert(&nodes->by_file, &node->link, file);
    return node;
}

struct node *nodes_add_root(struct nodes *nodes, unsigned area, const struct file_status *status)
{
    GUARD(&nodes->lock);
    for (struct node *node = hash_first(&nodes->by_file, inode_hash(status)); node;
         node = hash_next(&node->link))
        if (node_is_root(node) && node_area(node) == area)
            return node;
    return add(nodes, area, 0, inode_hash(status), birth_hash(status));
}

static uint32_t place_in(struct nodes *nodes, struct node *parent, const char *name)
{
    parent->holds++;
    return place_add(nodes->places, (uint32_t)parent->id, name);
}

static void remove_if_unused(struct nodes *nodes, struct node *node)
{
    ASSERT_HELD(&nodes->lock);
    while (node && !node->slot->is_root && node->slot->lookups == 0 && node->holds == 0) {
        struct node *parent = parent_of(nodes, node);
        uint32_t place = node->slot->place;
        hash_remove(&nodes->by_file, &node->link);
        slots_remove(nodes->slots, (uint32_t)node->id);
        place_remove(nodes->places, place);
        if (parent)
            parent->holds--;
        node = parent;
    }
}

static void release(struct nodes *nodes, struct node *node)
{
    ASSERT(node && node->holds > 0);
    node->holds--;
    remove_if_unused(nodes, node);
}

static bool is_within(const struct nodes *nodes, const struct node *inner, const struct node *outer)
{
    while (inner && inner != outer)
        inner = parent_of(nodes, inner);
    return inner != NULL;
}

static void move(struct nodes *nodes, struct node *node, struct node *parent, const char *name)
{
    struct node *old_parent = parent_of(nodes, node);
    uint32_t old_place = node->slot->place;
    if (is_within(nodes, parent, node))
        return;
    node->slot->place = place_in(nodes, parent, name);
    node->slot->area = node_area(parent); /* if a kill comes between, the rename is repeated */
    place_remove(nodes->places, old_place);
    release(nodes, old_parent);
}

static struct node *find_named(struct nodes *nodes, const struct node *parent, const char *name,
                               const struct file_status *status)
{
    struct node *node = hash_first(&nodes->by_file, inode_hash(status));
    while (node &&
           !(parent_of(nodes, node) == parent && node_is_file(node, status) &&
             !node_is_unlinked(node) && place_has_name(nodes->places, node->slot->place, name)))
        node = hash_next(&node->link);
    return node;
}

/* A directory that was renamed underneath keeps its node, for those who are working in it. */
static struct node *find_moved_directory(struct nodes *nodes, const struct node *parent,
                                         const struct file_status *status)
{
    struct node *node = hash_first(&nodes->by_file, inode_hash(status));
    while (node && !(node_is_file(node, status) && node_area(node) == node_area(parent) &&
                     !node_is_unlinked(node) && !is_within(nodes, parent, node)))
        node = hash_next(&node->link);
    return node;
}

struct node *nodes_look_up(struct nodes *nodes, struct node *parent, const char *name,
                           const struct file_status *status)
{
    GUARD(&nodes->lock);
    struct node *node = find_named(nodes, parent, name, status);
    if (!node && S_ISDIR(status->stat.st_mode)) {
        node = find_moved_directory(nodes, parent, status);
        if (node)
            move(nodes, node, parent, name);
    }
    if (!node)
        node = add(nodes, node_area(parent), place_in(nodes, parent, name), inode_hash(status),
                   birth_hash(status));
    node->slot->lookups++;
    return node;
}

struct node *nodes_look_up_entry(struct nodes *nodes, uint64_t number, void *entry)
{
    GUARD(&nodes->lock);
    struct node *node = hash_first(&nodes->by_file, number);
    while (node && node->entry != entry)
        node = hash_next(&node->link);
    if (!node) {
        node = add(nodes, AREA_SINK, 0, number, 0);
        node->entry = entry;
    }
    node->slot->lookups++;
    node->references++;
    return node;
}

/* In this order, because a kill must not lose an id, and releasing one twice does no harm. */
static void drop_unused_backing(struct node *node, backing_releaser *release_backing, void *context)
{
    if (node->handles.count > 0 || (!node->slot->decided && !node->slot->backing_id))
        return;
    if (node->slot->backing_id)
        release_backing(context, node->slot->backing_id);
    node->slot->decided = false;
    node->slot->backing_id = 0;
}

uint64_t nodes_forget(struct nodes *nodes, struct node *node, uint64_t lookups)
{
    GUARD(&nodes->lock);
    lookups = MIN(lookups, node->slot->lookups);
    node->slot->lookups -= lookups;
    uint64_t dropped = node->references - MIN(node->references, node->slot->lookups);
    node->references -= dropped;
    remove_if_unused(nodes, node);
    return dropped;
}

void nodes_find_entries(struct nodes *nodes, void *(*find)(void *context, uint64_t number),
                        void *context)
{
    SLOTS_EACH (index, nodes->slots) {
        struct node *node = slots_side_at(nodes->slots, index);
        if (node_area(node) != AREA_SINK)
            continue;
        node->entry = find(context, node_file(node));
        node->references = node->entry != NULL;
        node->slot->lookups = node->entry ? node->slot->lookups : 0;
    }
}

void nodes_end_takeover(struct nodes *nodes, const struct node_leftovers *leftovers)
{
    SLOTS_EACH (index, nodes->slots) {
        struct node *node = slots_side_at(nodes->slots, index);
        if (node->slot->lookups == 0 && node->references > 0) {
            node->references = 0;
            leftovers->release_entry(node->entry, 1);
        }
        GUARD(&nodes->lock);
        drop_unused_backing(node, leftovers->release_backing, leftovers->context);
        remove_if_unused(nodes, node);
    }
}

bool nodes_use_backing(const struct nodes *nodes, int backing_id)
{
    SLOTS_EACH (index, nodes->slots)
        if (((const struct node_slot *)slots_at(nodes->slots, index))->backing_id == backing_id)
            return true;
    return false;
}

struct node *nodes_hold_id(struct nodes *nodes, uint64_t id)
{
    GUARD(&nodes->lock);
    struct node *node = nodes_find(nodes, id);
    if (node)
        node->holds++;
    return node;
}

struct node *nodes_hold(struct nodes *nodes, struct node *parent, const char *name,
                        const struct file_status *status)
{
    GUARD(&nodes->lock);
    struct node *node = find_named(nodes, parent, name, status);
    if (node)
        node->holds++;
    return node;
}

void nodes_release(struct nodes *nodes, struct node *node)
{
    GUARD(&nodes->lock);
    release(nodes, node);
}

void nodes_move(struct nodes *nodes, struct node *node, struct node *parent, const char *name)
{
    GUARD(&nodes->lock);
    move(nodes, node, parent, name);
}

char *nodes_path(struct nodes *nodes, const struct node *node)
{
    GUARD(&nodes->lock);
    size_t size = 0;
    for (const struct node *next = node; next && next->slot->place; next = parent_of(nodes, next))
        size += place_name_length(nodes->places, next->slot->place) + 1;
    char *path = xcalloc(size + 1, 1);
    for (const struct node *next = node; next && next->slot->place; next = parent_of(nodes, next)) {
        size_t length = place_name_length(nodes->places, next->slot->place);
        size -= length + 1;
        place_copy_name(nodes->places, next->slot->place, path + size);
        if (next != node)
            path[size + length] = '/';
    }
    return path;
}

uint64_t *nodes_twins(struct nodes *nodes, const struct node *node, size_t *count)
{
    ARRAY(uint64_t) twins = {0};
    GUARD(&nodes->lock);
    for (const struct node *twin = hash_first(&nodes->by_file, node_file(node)); twin;
         twin = hash_next(&twin->link))
        if (twin != node)
            ARRAY_PUSH(&twins, twin->id);
    *count = twins.count;
    return twins.items;
}

void nodes_add_handle(struct nodes *nodes, struct handle *handle)
{
    GUARD(&nodes->lock);
    struct node *node = handle->node = nodes_find(nodes, handle->slot->node);
    ASSERT(node);
    list_append(&node->handles, &handle->link);
    node->writers += handle->slot->writes;
    node->holds++;
}

void nodes_remove_handle(struct nodes *nodes, struct handle *handle,
                         backing_releaser *release_backing, void *context)
{
    struct node *node = handle->node;
    GUARD(&nodes->lock);
    list_remove(&node->handles, &handle->link);
    node->writers -= handle->slot->writes;
    drop_unused_backing(node, release_backing, context);
    release(nodes, node);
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
    const struct handle *handle = LIST_FIRST(&node->handles, struct handle, link);
    return handle ? checked_fd(fcntl(handle->slot->fd, F_DUPFD_CLOEXEC, 0)) : -ESTALE;
}

bool nodes_is_open(struct nodes *nodes, const struct node *node)
{
    GUARD(&nodes->lock);
    return node->handles.count > 0;
}

bool nodes_has_writer(struct nodes *nodes, const struct node *node)
{
    GUARD(&nodes->lock);
    for (const struct node *twin = hash_first(&nodes->by_file, node->link.hash); twin;
         twin = hash_next(&twin->link))
        if (twin->writers > 0)
            return true;
    return false;
}
