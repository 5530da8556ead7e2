#include "fuse/nodes.h"

#include "os/thread.h"
#include "util/text.h"

enum { LEAVING_LOCKS = 64 };

struct nodes {
    int source;
    struct node *root, *view_root;
    pthread_mutex_t lock, renaming, leaving[LEAVING_LOCKS];
    struct hash table;
};

static uint64_t inode_hash(const struct file_status *status)
{
    return hash_mix(status->id.device, status->id.inode);
}

static uint32_t birth_hash(const struct file_status *status)
{
    return (uint32_t)hash_mix(status->stat.st_mode & S_IFMT, (uint64_t)status->id.birth_ns);
}

static bool is_file(const struct node *node, const struct file_status *status)
{
    return node->link.hash == inode_hash(status) && node->birth == birth_hash(status);
}

uint32_t status_stamp(const struct stat *status)
{
    return (uint32_t)hash_mix(
               hash_mix((uint64_t)status->st_size, (uint64_t)timespec_ns(status->st_mtim)),
               (uint64_t)timespec_ns(status->st_ctim)) |
           1;
}

static struct node *add(struct nodes *nodes, struct node *parent, const char *name,
                        const struct file_status *status)
{
    size_t size = strlen(name) + 1;
    struct node *node = xcalloc(1, MAX(sizeof *node, offsetof(struct node, first_name) + size));
    node->name = memcpy(node->first_name, name, size);
    node->parent = parent;
    node->references = 1;
    node->birth = birth_hash(status);
    if (parent) {
        parent->references++;
        atomic_init(&node->in_view, parent->in_view);
    }
    hash_insert(&nodes->table, &node->link, inode_hash(status));
    return node;
}

static void free_node(struct node *node)
{
    if (node->name != node->first_name)
        free(node->name);
    free(node->opens);
    free(node);
}

struct nodes *nodes_new(int source, const struct file_status *root)
{
    struct nodes *nodes = NEW(struct nodes);
    nodes->source = source;
    mutex_init(&nodes->lock);
    mutex_init(&nodes->renaming);
    for (size_t i = 0; i < LEAVING_LOCKS; i++)
        mutex_init(&nodes->leaving[i]);
    nodes->root = add(nodes, NULL, "", root);
    nodes->view_root = add(nodes, NULL, "", root);
    nodes->view_root->in_view = true;
    return nodes;
}

void nodes_free(struct nodes *nodes, void (*close_handle)(struct handle *handle))
{
    if (!nodes)
        return;
    HASH_EACH (struct node, node, &nodes->table) {
        if (node->opens) {
            LIST_EACH (struct handle, handle, &node->opens->handles, link)
                close_handle(handle);
        }
        free_node(node);
    }
    hash_free(&nodes->table);
    free(nodes);
}

struct node *node_of(const struct filesystem *fs, fuse_ino_t id)
{
    return id == FUSE_ROOT_ID
               ? fs->nodes->root
               : (struct node *)(uintptr_t)id; /* NOLINT(performance-no-int-to-ptr) */
}

fuse_ino_t node_id(const struct filesystem *fs, const struct node *node)
{
    return node == fs->nodes->root ? FUSE_ROOT_ID : (uintptr_t)node;
}

struct node *nodes_view_root(const struct nodes *nodes)
{
    return nodes->view_root;
}

bool nodes_is_root(const struct nodes *nodes, const struct node *node)
{
    return node == nodes->root || node == nodes->view_root;
}

static void drop_references(struct nodes *nodes, struct node *node, uint64_t references)
{
    while (!nodes_is_root(nodes, node) && (node->references -= references) == 0) {
        struct node *parent = node->parent;
        hash_remove(&nodes->table, &node->link);
        free_node(node);
        node = parent;
        references = 1;
    }
}

static bool is_within(const struct node *inner, const struct node *outer)
{
    while (inner && inner != outer)
        inner = inner->parent;
    return inner != NULL;
}

static void move(struct nodes *nodes, struct node *node, struct node *parent, const char *name)
{
    struct node *old_parent = node->parent;
    if (is_within(parent, node))
        return;
    if (node->name != node->first_name)
        free(node->name);
    node->name = xstrdup(name);
    node->parent = parent;
    node->in_view = parent->in_view;
    parent->references++;
    drop_references(nodes, old_parent, 1);
}

static struct node *find(struct nodes *nodes, const struct node *parent, const char *name,
                         const struct file_status *status)
{
    struct node *node = hash_first(&nodes->table, inode_hash(status));
    while (node && !(node->parent == parent && is_file(node, status) && !node->unlinked &&
                     text_equals(node->name, name)))
        node = hash_next(&node->link);
    if (node)
        node->references++;
    return node;
}

/* A directory that was renamed underneath keeps its node, for those who are working in it. */
static struct node *find_moved_directory(struct nodes *nodes, const struct node *parent,
                                         const struct file_status *status)
{
    struct node *node = hash_first(&nodes->table, inode_hash(status));
    while (node && !(is_file(node, status) && node->in_view == parent->in_view && !node->unlinked &&
                     !is_within(parent, node)))
        node = hash_next(&node->link);
    return node;
}

struct node *nodes_get(struct nodes *nodes, struct node *parent, const char *name,
                       const struct file_status *status)
{
    GUARD(&nodes->lock);
    struct node *node = find(nodes, parent, name, status);
    if (node)
        return node;
    node = S_ISDIR(status->stat.st_mode) ? find_moved_directory(nodes, parent, status) : NULL;
    if (!node)
        return add(nodes, parent, name, status);
    node->references++;
    move(nodes, node, parent, name);
    return node;
}

struct node *nodes_find(struct nodes *nodes, struct node *parent, const char *name,
                        const struct file_status *status)
{
    GUARD(&nodes->lock);
    return find(nodes, parent, name, status);
}

void nodes_forget(struct nodes *nodes, struct node *node, uint64_t references)
{
    GUARD(&nodes->lock);
    drop_references(nodes, node, references);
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
    for (const struct node *next = node; next->parent; next = next->parent)
        size += strlen(next->name) + 1;
    char *path = xcalloc(size, 1);
    for (const struct node *next = node; next->parent; next = next->parent) {
        size_t length = strlen(next->name);
        size -= length + 1;
        memcpy(path + size, next->name, length);
        if (next != node)
            path[size + length] = '/';
    }
    return path;
}

pthread_mutex_t *nodes_renaming(struct nodes *nodes)
{
    return &nodes->renaming;
}

pthread_mutex_t *nodes_leaving(struct nodes *nodes, const struct file_status *status)
{
    return &nodes->leaving[inode_hash(status) % LEAVING_LOCKS];
}

void located_close(struct located *located)
{
    if (located->file.directory == located->source)
        located->file.directory = -1;
    if (located->file.fd == located->source)
        located->file.fd = -1;
    source_file_close(&located->file);
    free(located->path);
    *located = LOCATED_NONE;
}

static int locate_by_name(struct nodes *nodes, const struct node *node, unsigned flags,
                          struct located *located)
{
    struct source_file *file = &located->file;
    located_close(located);
    file->path = located->path = nodes_path(nodes, node);
    located->source = nodes->source;
    located->by_name = true;
    const char *name = path_name(file->path);
    AUTO_FREE char *directory = name == file->path ? NULL : path_directory(file->path);
    file->directory =
        directory ? open_beneath(nodes->source, directory, O_PATH | O_DIRECTORY) : nodes->source;
    int result = MIN(file->directory, 0);
    if (result == 0 && (flags & LOCATE_FD)) {
        file->fd = *name ? open_beneath(file->directory, name, O_PATH) : nodes->source;
        result = file->fd < 0 ? file->fd : file_status_at(file->fd, "", &file->status);
    } else if (result == 0) {
        result = file_status_at(file->directory, name, &file->status);
    }
    if (result == -ENOENT || result == -ENOTDIR || result == -ELOOP ||
        (result == 0 && !is_file(node, &file->status)))
        return -ESTALE;
    return result;
}

static int locate_by_handle(struct nodes *nodes, const struct node *node, struct located *located)
{
    struct source_file *file = &located->file;
    located_close(located);
    file->path = located->path = nodes_path(nodes, node);
    mutex_lock(&nodes->lock);
    const struct handle *handle =
        node->opens ? LIST_FIRST(&node->opens->handles, struct handle, link) : NULL;
    file->fd = handle           ? checked_fd(fcntl(handle->fd, F_DUPFD_CLOEXEC, 0))
               : node->unlinked ? -ENOENT
                                : -ESTALE;
    mutex_unlock(&nodes->lock);
    return file->fd < 0 ? file->fd : file_status_at(file->fd, "", &file->status);
}

int nodes_locate(struct nodes *nodes, struct node *node, unsigned flags, struct located *located)
{
    int result = node->unlinked ? -ESTALE : locate_by_name(nodes, node, flags, located);
    if (result == -ESTALE && !node->unlinked) {
        /* A rename through the mount may have been halfway. */
        GUARD(&nodes->renaming);
        result = locate_by_name(nodes, node, flags, located);
    }
    if ((result == -ESTALE || result == -EACCES) && (node->unlinked || (flags & LOCATE_ANY_NAME))) {
        int by_handle = locate_by_handle(nodes, node, located);
        return by_handle == -ESTALE ? result : by_handle;
    }
    return result;
}

void nodes_add_handle(struct nodes *nodes, struct handle *handle)
{
    struct node *node = handle->node;
    GUARD(&nodes->lock);
    if (!node->opens)
        node->opens = NEW(struct node_opens);
    list_append(&node->opens->handles, &handle->link);
    node->opens->writers += handle->writes;
    node->references++;
}

int nodes_remove_handle(struct nodes *nodes, struct handle *handle)
{
    struct node *node = handle->node;
    int backing_id = 0;
    GUARD(&nodes->lock);
    list_remove(&node->opens->handles, &handle->link);
    node->opens->writers -= handle->writes;
    if (node->opens->handles.count == 0) {
        backing_id = node->opens->backing_id;
        free(node->opens);
        node->opens = NULL;
    }
    drop_references(nodes, node, 1);
    return backing_id;
}

int nodes_backing_id(struct nodes *nodes, struct node *node, int (*make)(void *context),
                     void *context)
{
    GUARD(&nodes->lock);
    if (!node->opens->decided)
        node->opens->backing_id = make(context);
    node->opens->decided = true;
    return node->opens->backing_id;
}

bool nodes_is_open(struct nodes *nodes, const struct node *node)
{
    GUARD(&nodes->lock);
    return node->opens != NULL;
}

bool nodes_has_writer(struct nodes *nodes, const struct node *node)
{
    GUARD(&nodes->lock);
    for (const struct node *twin = hash_first(&nodes->table, node->link.hash); twin;
         twin = hash_next(&twin->link))
        if (twin->opens && twin->opens->writers > 0)
            return true;
    return false;
}

void nodes_refresh_twins(struct filesystem *fs, const struct node *node)
{
    ARRAY(fuse_ino_t) twins = {0};
    mutex_lock(&fs->nodes->lock);
    for (const struct node *twin = hash_first(&fs->nodes->table, node->link.hash); twin;
         twin = hash_next(&twin->link))
        if (twin != node)
            ARRAY_PUSH(&twins, node_id(fs, twin));
    mutex_unlock(&fs->nodes->lock);
    for (size_t i = 0; i < twins.count; i++)
        refresh_attributes(fs, twins.items[i]);
    free(twins.items);
}
