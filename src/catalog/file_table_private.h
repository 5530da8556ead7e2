/* The table as its own files see it, and no other. They call in this order: file_keeping.c,
 * file_pruning.c, file_table.c. */
#pragma once

#include <stdatomic.h>

#include "catalog/file_table.h"
#include "util/hash.h"

enum { PRUNE_SLACK = 1000 };

struct slot {
    struct hash_link link, by_place;
    struct file_row row;
    bool dirty, gone;
    unsigned sweep; /* the last one that found the file */
};

struct unsaved_row {
    uint64_t gone;
    struct file_row row;
};

struct file_table {
    struct database *database;
    struct ledger *ledger;
    struct change change; /* under `lock` */
    int source;
    uint64_t source_device;
    pthread_mutex_t lock; /* taken after the database's */
    pthread_cond_t changed;
    struct hash slots, places;
    file_greeter *greet;
    ARRAY(uint64_t) devices; /* those on which this sweep found files */
    int64_t walk_until;      /* for the walk at unmount */
    ARRAY(struct slot *) dirty;
    unsigned sweep;
    size_t prune_above;
    atomic_bool stopping;
    pthread_t saver, pruner;
};

/* file_table.c */
struct file_id file_table_stored_id(const struct file_table *table, struct file_id id);
struct slot *file_slot_find(const struct file_table *table, struct file_id id);
void file_slot_set_place(struct file_table *table, struct slot *slot, uint64_t place);
struct slot *file_slot_add(struct file_table *table, const struct file_row *row);
struct note_key unsaved_row_key(struct file_id id);
void file_slot_mark_dirty(struct file_table *table, struct slot *slot);
void file_slot_drop(struct file_table *table, struct slot *slot);
bool file_slot_is_live(const struct slot *slot);
uint64_t place_of_path(const char *path);

/* file_pruning.c */
/* Notes where renamed files are now, so that a restore of them is recognised. */
void file_table_walk_last(struct file_table *table);
/* A file keeps its row when it is renamed, at any time, so only a walk can tell which are
 * gone. One walk can miss a file that is being renamed, so it takes two. */
void *file_table_prune(void *argument);
