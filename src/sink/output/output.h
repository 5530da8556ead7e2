/* An output file in memory: open while records come, then closing until it is final. */
#pragma once

#include "os/work_queue.h"
#include "sink/output/file.h"
#include "util/hash.h"

struct extent {
    int64_t size, records;
    bool mid_line; /* its last record has no line end */
};

/* Under the lock of struct outputs, but for `file`, which is its partition's claimant's while open
 * and the closer's afterwards. */
struct output {
    struct output_file file;
    struct outputs *outputs;
    struct partition *partition; /* NULL for a whole or recovered file */
    struct list_link link;       /* in the open or the closing list */
    char *shown_path;
    struct extent extent;
    int64_t deadline;
    struct deadline timer;       /* the deadline, or the idle timeout if that is sooner */
    ARRAY(const void *) writers; /* that have written to it and are still open */
    unsigned writers_ever;
    unsigned syncers; /* threads in fsync, which the closer waits for */
    bool must_close;  /* as soon as its partition is free */
    bool overlong;    /* a failed write has left bytes past `extent` */
    /* While closing. */
    struct work work;
    uint64_t turn;      /* the order of closing */
    uint64_t directory; /* a hash of where it will appear, or 0 if remote */
    unsigned failures;
    int failure; /* of the last try */
    bool synced, awaited;
};

/* Records with one key share a partition, which has one open output at a time. */
struct partition {
    struct hash_link link;
    struct buffer key;
    struct owner owner; /* part of the key, but not of its hash, since chmod can change it */
    struct output *current;
    unsigned closing;    /* outputs that still have their temporary names */
    unsigned next_index; /* after the last temporary name taken */
    bool claimed;        /* by a writer, which does its I/O without the lock */
};

enum { CLOSING_LANES = 4, COPYING_LANES = 2 };

struct outputs {
    struct store *store;
    struct alarm alarm;
    struct work_queue *closers[CLOSING_LANES], *copiers[COPYING_LANES];
    struct work state_sync;
    atomic_bool state_sync_due;
    atomic_size_t unsettled; /* closing outputs that have not failed */
    _Atomic int64_t max_open, closed_early;
    pthread_mutex_t lock;
    pthread_cond_t released, progressed; /* a partition; a closing output */
    struct hash partitions;
    struct list open, closing; /* the first by last write, the second by turn */
    struct heap timers;
    uint64_t turns;
    size_t awaited;
};

NEVER_NULL struct output *output_new(struct outputs *outputs);
/* Leaves the file on disk as it is. */
void output_free(struct output *output);

/* These need the lock. */
void output_close(struct output *output);
/* The same, but puts it off while its partition is claimed. */
void output_close_soon(struct output *output);
void partition_drop_if_unused(struct outputs *outputs, struct partition *partition);
