/* Nodes as names of the source: looking them up, moving them, and their paths. */
#include "fuse/nodes_private.h"

#include "fuse/addresses.h"
#include "os/thread.h"
#include "util/hash.h"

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
