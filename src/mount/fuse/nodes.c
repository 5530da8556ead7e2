#include "mount/fuse/nodes.h"

#include <stdatomic.h>

#include "base/hash.h"
#include "base/os/thread.h"
#include "mount/fuse/addresses.h"

/* A node that has been looked up this often is kept for good. */
#define COUNTLESS UINT32_MAX

/* What only open nodes and those of the sink have. */
struct use {
    struct list handles;
    uint32_t writers;
    pid_t looker; /* who it is kept for, until it is opened */
    void *entry;
    uint64_t references; /* to its entry: one for each lookup, or for all that were inherited */
};

/* There are millions, so it is kept small. */
struct node {
    struct node_slot *slot;
    struct use *use;
    uint32_t index, next;    /* its own slot's, and that of the next node in its bucket */
    uint32_t holds;          /* one for each child, each handle and each nodes_hold */
    _Atomic uint32_t cached; /* a stamp */
};

struct nodes {
    struct mutex lock;
    struct slots *slots, *addresses;
    uint32_t *buckets; /* of indexes, by file */
    size_t bucket_count;
};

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

static struct node *node_parent(const struct nodes *nodes, const struct node *node)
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

static struct node *nodes_first_of(const struct nodes *nodes, uint64_t file)
{
    return find_from(nodes, *bucket_of(nodes, file), file);
}

static struct node *nodes_next_of(const struct nodes *nodes, const struct node *node)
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
    mutex_init(&nodes->lock, LOCK_NODES);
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

static struct node *nodes_add(struct nodes *nodes, unsigned area, uint32_t address, uint64_t file,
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

static void node_count_lookup(struct node *node)
{
    if (node->slot->lookups != COUNTLESS)
        node->slot->lookups++;
}

static void nodes_remove_if_unused(struct nodes *nodes, struct node *node)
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

static void nodes_let_go(struct nodes *nodes, struct node *node)
{
    ASSERT(node && node->holds > 0);
    node->holds--;
    nodes_remove_if_unused(nodes, node);
}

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

struct node *nodes_add_root(struct nodes *nodes, unsigned area, const struct file_status *status)
{
    GUARD(&nodes->lock);
    for (struct node *node = nodes_first_of(nodes, inode_hash(status)); node;
         node = nodes_next_of(nodes, node))
        if (node_is_root(node) && node_area(node) == area)
            return node;
    return nodes_add(nodes, area, 0, inode_hash(status), birth_hash(status));
}

static uint32_t address_in(struct nodes *nodes, struct node *parent, const char *name)
{
    parent->holds++;
    return address_add(nodes->addresses, parent->index, name);
}

static bool is_within(const struct nodes *nodes, const struct node *inner, const struct node *outer)
{
    while (inner && inner != outer)
        inner = node_parent(nodes, inner);
    return inner != NULL;
}

static void move(struct nodes *nodes, struct node *node, struct node *parent, const char *name)
{
    struct node *old_parent = node_parent(nodes, node);
    uint32_t old_address = node->slot->address;
    if (is_within(nodes, parent, node))
        return;
    node->slot->address = address_in(nodes, parent, name);
    node->slot->area = parent->slot->area; /* if a kill comes between, the rename is repeated */
    address_remove(nodes->addresses, old_address);
    nodes_let_go(nodes, old_parent);
}

static struct node *find_named(struct nodes *nodes, const struct node *parent, const char *name,
                               const struct file_status *status)
{
    struct node *node = nodes_first_of(nodes, inode_hash(status));
    while (node && !(node_parent(nodes, node) == parent && node_is_file(node, status) &&
                     !node_is_unlinked(node) &&
                     address_has_name(nodes->addresses, node->slot->address, name)))
        node = nodes_next_of(nodes, node);
    return node;
}

/* A directory that was renamed underneath keeps its node, for those who are working in it. */
static struct node *find_moved_directory(struct nodes *nodes, const struct node *parent,
                                         const struct file_status *status)
{
    struct node *node = nodes_first_of(nodes, inode_hash(status));
    while (node && !(node_is_file(node, status) && node_area(node) == node_area(parent) &&
                     !node_is_unlinked(node) && !is_within(nodes, parent, node)))
        node = nodes_next_of(nodes, node);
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
        node = nodes_add(nodes, node_area(parent), address_in(nodes, parent, name),
                         inode_hash(status), birth_hash(status));
    node_count_lookup(node);
    return node;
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
    nodes_let_go(nodes, node);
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
    for (const struct node *next = node; next && next->slot->address;
         next = node_parent(nodes, next))
        size += address_name_length(nodes->addresses, next->slot->address) + 1;
    char *path = xcalloc(size + 1, 1);
    for (const struct node *next = node; next && next->slot->address;
         next = node_parent(nodes, next)) {
        size_t length = address_name_length(nodes->addresses, next->slot->address);
        size -= length + 1;
        address_copy_name(nodes->addresses, next->slot->address, path + size);
        if (next != node)
            path[size + length] = '/';
    }
    return path;
}

uint64_t *nodes_twins(struct nodes *nodes, const struct node *node, size_t *count)
{
    ARRAY(uint64_t) twins = {0};
    GUARD(&nodes->lock);
    for (const struct node *twin = nodes_first_of(nodes, node_file(node)); twin;
         twin = nodes_next_of(nodes, twin))
        if (twin != node)
            ARRAY_PUSH(&twins, node_id(twin));
    *count = twins.count;
    return twins.items;
}

static struct known_node *list_known(const struct nodes *nodes, uint64_t file, uint32_t birth,
                                     size_t *count)
{
    ARRAY(struct known_node) known = {0};
    for (const struct node *node = nodes_first_of(nodes, file); node;
         node = nodes_next_of(nodes, node))
        if (node->slot->birth == birth && !node_is_unlinked(node) &&
            (node->slot->lookups > 0 || node_id(node) == 1))
            ARRAY_PUSH(&known, ((struct known_node){node_id(node), node_area(node)}));
    *count = known.count;
    return known.items;
}

struct known_node *nodes_known(struct nodes *nodes, const struct file_status *status, size_t *count)
{
    GUARD(&nodes->lock);
    return list_known(nodes, inode_hash(status), birth_hash(status), count);
}

struct known_node *nodes_known_roots(struct nodes *nodes, size_t *count)
{
    GUARD(&nodes->lock);
    const struct node_slot *root = slots_at(nodes->slots, 1);
    return list_known(nodes, root->file, root->birth, count);
}

void nodes_count_lookup(struct nodes *nodes, struct node *root)
{
    GUARD(&nodes->lock);
    node_count_lookup(root);
}

bool nodes_is_fresh(struct nodes *nodes, const struct node *node)
{
    GUARD(&nodes->lock);
    return node->slot->lookups <= 2;
}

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
