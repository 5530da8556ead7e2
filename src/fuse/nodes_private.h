/* Nodes as their own files see them, and no other. They call in this order: node_uses.c, nodes.c,
 * node_table.c. All of these need the lock. */
#pragma once

#include <stdatomic.h>

#include "fuse/nodes.h"

/* A node that has been looked up this often is kept for good. */
#define COUNTLESS UINT32_MAX

/* What the next server needs to serve it. There are millions, so this and `node` are kept small. */
struct node_slot {
    slot_generation generation;
    _Atomic uint32_t address; /* 0 for a root, and in the sink */
    /* A hash of its device and inode number, or the number of a sink entry. */
    uint64_t file __attribute__((packed));
    uint32_t lookups; /* that the kernel has not forgotten */
    uint32_t birth;   /* a hash of its type and birth time */
    int32_t backing_id;
    _Atomic uint32_t reported; /* a stamp */
    _Atomic uint16_t area;
    atomic_bool unlinked;
    bool decided; /* whether its opens use passthrough */
};

/* What only open nodes and those of the sink have. */
struct use {
    struct list handles;
    uint32_t writers;
    pid_t looker; /* who it is kept for, until it is opened */
    void *entry;
    uint64_t references; /* to its entry: one for each lookup, or for all that were inherited */
};

struct node {
    struct node_slot *slot;
    struct use *use;
    uint32_t index, next;    /* its own slot's, and that of the next node in its bucket */
    uint32_t holds;          /* one for each child, each handle and each nodes_hold */
    _Atomic uint32_t cached; /* a stamp */
};

struct nodes {
    pthread_mutex_t lock;
    struct slots *slots, *addresses;
    uint32_t *buckets; /* of indexes, by file */
    size_t bucket_count;
};

/* node_table.c */
struct node *node_parent(const struct nodes *nodes, const struct node *node);
struct node *nodes_first_of(const struct nodes *nodes, uint64_t file);
struct node *nodes_next_of(const struct nodes *nodes, const struct node *node);
struct node *nodes_add(struct nodes *nodes, unsigned area, uint32_t address, uint64_t file,
                       uint32_t birth);
void node_count_lookup(struct node *node);
void nodes_remove_if_unused(struct nodes *nodes, struct node *node);
void nodes_let_go(struct nodes *nodes, struct node *node);
