#include "fuse/nodes.h"

#include <stdatomic.h>

#include "fuse/places.h"
#include "os/thread.h"
#include "util/hash.h"

/* What another process would need to serve it. */
struct node_slot {
    slot_generation generation;
    uint32_t place;   /* 0 for a root, and in the sink */
    uint64_t file;    /* a hash of its device and inode number, or the number of a sink entry */
    uint64_t lookups; /* that the kernel has not forgotten */
    uint32_t birth;   /* a hash of its type and birth time */
    int32_t backing_id;
    _Atomic uint32_t area;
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
    _Atomic uint32_t reported, cached; /* stamps */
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
    node->reported = status_stamp(status);
}

bool node_was_reported(const struct node *node, const struct stat *status)
{
    return node->reported == status_stamp(status);
}

bool node_renew_cache(struct node *node, const struct stat *status)
{
    return atomic_exchange(&node->cached, status_stamp(status)) == status_stamp(status);
}

struct nodes *nodes_new(void)
{
    struct nodes *nodes = NEW(struct nodes);
    mutex_init(&nodes->lock);
    nodes->slots = slots_new(sizeof(struct node_slot), sizeof(struct node));
    nodes->places = place_table_new();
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
    return add(nodes, area, 0, inode_hash(status), birth_hash(status));
}

static struct node *parent_of(const struct nodes *nodes, const struct node *node)
{
    uint32_t place = node->slot->place;
    return place ? slots_side_at(nodes->slots, place_parent(nodes->places, place)) : NULL;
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
    node->slot->area = node_area(parent);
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
    return node;
}

uint64_t nodes_forget(struct nodes *nodes, struct node *node, uint64_t lookups)
{
    GUARD(&nodes->lock);
    lookups = MIN(lookups, node->slot->lookups);
    node->slot->lookups -= lookups;
    remove_if_unused(nodes, node);
    return lookups;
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

int nodes_remove_handle(struct nodes *nodes, struct handle *handle)
{
    struct node *node = handle->node;
    int backing_id = 0;
    GUARD(&nodes->lock);
    list_remove(&node->handles, &handle->link);
    node->writers -= handle->slot->writes;
    if (node->handles.count == 0) {
        backing_id = node->slot->backing_id;
        node->slot->decided = false;
        node->slot->backing_id = 0;
    }
    release(nodes, node);
    return backing_id;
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
