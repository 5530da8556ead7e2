/* Files as the kernel knows them, by the ids that it has for them. Any thread may call.
 *
 * A node of the source is a name, not an inode: hard links get one each, because their states can
 * differ. It holds no descriptor, so a million files need none and a deleted file's space is freed.
 * A node of the sink is the number of an entry. */
#pragma once

#include "base/os/files.h"
#include "mount/fuse/handles.h"

struct nodes;
struct node;

typedef void backing_releaser(void *context, int backing_id);

/* With those of the last server. */
NEVER_NULL struct nodes *nodes_new(void);
void nodes_free(struct nodes *nodes);
/* A root is never forgotten, and an area has only one. The first node has id 1, as the mount's root
 * must. */
NEVER_NULL struct node *nodes_add_root(struct nodes *nodes, unsigned area,
                                       const struct file_status *status);
/* NULL if the id is stale. */
struct node *nodes_find(const struct nodes *nodes, uint64_t id);

/* These two find or make a node, and count a lookup by the kernel. */
NEVER_NULL struct node *nodes_look_up(struct nodes *nodes, struct node *parent, const char *name,
                                      const struct file_status *status);
NEVER_NULL struct node *nodes_look_up_entry(struct nodes *nodes, uint64_t number, void *entry);
/* The same with a node that no one has open, and that no other thread is about to open. An entry
 * then has several, and so can have several backing files. */
NEVER_NULL struct node *nodes_look_up_entry_for(struct nodes *nodes, uint64_t number, void *entry,
                                                pid_t looker);
/* Returns how many references to its entry the caller is to release. */
uint64_t nodes_forget(struct nodes *nodes, struct node *node, uint64_t lookups);
/* The node, kept until nodes_release, if the kernel knows that name as that file; else NULL. */
struct node *nodes_hold(struct nodes *nodes, struct node *parent, const char *name,
                        const struct file_status *status);
struct node *nodes_hold_id(struct nodes *nodes, uint64_t id);
void nodes_release(struct nodes *nodes, struct node *node);
void nodes_move(struct nodes *nodes, struct node *node, struct node *parent, const char *name);
NEVER_NULL char *nodes_path(struct nodes *nodes, const struct node *node);
/* The ids of the file's other nodes, for the caller to free. */
uint64_t *nodes_twins(struct nodes *nodes, const struct node *node, size_t *count);

struct known_node {
    uint64_t id;
    unsigned area;
};

/* The file's nodes that the kernel has now, for the caller to free. */
struct known_node *nodes_known(struct nodes *nodes, const struct file_status *status,
                               size_t *count);
/* The same for the source's root, which all roots stand for. */
struct known_node *nodes_known_roots(struct nodes *nodes, size_t *count);
/* For a root, which needs no nodes_look_up. */
void nodes_count_lookup(struct nodes *nodes, struct node *root);
/* Whether the kernel did not have the node before its latest lookup, or the one before. */
bool nodes_is_fresh(struct nodes *nodes, const struct node *node);

uint64_t node_id(const struct node *node);
unsigned node_area(const struct node *node);
/* The same for all names of a file. */
uint64_t node_file(const struct node *node);
void *node_entry(const struct node *node);
bool node_is_root(const struct node *node);
bool node_is_file(const struct node *node, const struct file_status *status);
bool node_is_unlinked(const struct node *node);
void node_set_unlinked(struct node *node);
/* The size and times that the kernel was last told. */
void node_set_reported(struct node *node, const struct stat *status);
bool node_was_reported(const struct node *node, const struct stat *status);
/* Notes what the kernel's page cache is about to hold. True if it holds that already. */
bool node_renew_cache(struct node *node, const struct stat *status);

void nodes_add_handle(struct nodes *nodes, struct handle *handle);
void nodes_remove_handle(struct nodes *nodes, struct handle *handle,
                         backing_releaser *release_backing, void *context);
/* The id for passthrough that all opens of a node share, or 0. `make` is called for the first. */
int nodes_backing_id(struct nodes *nodes, struct node *node, int (*make)(void *context),
                     void *context);
/* A copy of the descriptor of one of its handles. ESTALE if it has none. */
int nodes_copy_descriptor(struct nodes *nodes, const struct node *node);
bool nodes_is_open(struct nodes *nodes, const struct node *node);
/* Whether the file is open for writing under any of its names. */
bool nodes_has_writer(struct nodes *nodes, const struct node *node);

/* A takeover, on one thread. First the sink's nodes get their entries: `find` gives a reference, or
 * NULL. Then the handles are added, and then what a kill has left unused is let go of. */
void nodes_find_entries(struct nodes *nodes, void *(*find)(void *context, uint64_t number),
                        void *context);

struct node_leftovers {
    void (*release_entry)(void *entry, uint64_t references);
    backing_releaser *release_backing;
    void *context;
};

void nodes_end_takeover(struct nodes *nodes, const struct node_leftovers *leftovers);
bool nodes_use_backing(const struct nodes *nodes, int backing_id);
