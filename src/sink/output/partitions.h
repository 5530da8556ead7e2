/* The open outputs. Records with one key share a partition, which has one open output at a time.
 * A writer claims partitions, and does its I/O with no lock. Any thread may call. */
#pragma once

#include "sink/output/closer.h"

struct claim {
    /* The caller's to set. */
    struct slice key;
    struct owner owner; /* part of the key, but not of its hash, since chmod can change it */
    uint64_t hash;
    /* Set by claiming, and the claimant's to change. */
    struct partition *partition;
    struct output *output; /* NULL if none is open; the partition's reference goes with it */
    struct extent extent;
    int64_t deadline;
    int64_t closes; /* the deadline, or the idle timeout or greatest age if sooner */
};

struct partitions;

NEVER_NULL struct partitions *partitions_new(const struct store *store, struct closer *closer);
/* Stop the clock first. Open outputs are left to recovery. */
void partitions_free(struct partitions *partitions);
/* With more open, the one written longest ago closes. */
void partitions_set_limit(struct partitions *partitions, int64_t most_open);

/* All at once, so that two writers never wait for each other. */
void partitions_claim(struct partitions *partitions, struct claim *claims, size_t count,
                      int64_t now);
/* Claims the partition of an open output. False if it has none, or is claimed. */
bool partitions_claim_output(struct partitions *partitions, const struct output *output,
                             struct claim *claim);
void partitions_release(struct partitions *partitions, const struct claim *claims, size_t count);

/* Closes it, if it is open; or if it is claimed, as soon as it is released. */
void partitions_close(struct partitions *partitions, const struct output *output);
/* Returns once the closer has them all. */
void partitions_close_all(struct partitions *partitions);

/* Adds what a claimant is about to release to `transaction`: of an output that is new, or has
 * changed hands, `with_key`. */
void claim_put(const struct claim *claim, bool with_key, struct transaction *transaction);
/* Opens an output again as the last server noted it, and takes over the reference. False if it was
 * in no partition. */
bool partitions_resume(struct partitions *partitions, struct output *output);

/* Adds an object to `array` for each output that is closing or open. */
void partitions_describe(struct partitions *partitions, json_t *array);
/* For a full spool: closes the outputs that are in it, and then is as spool_await_share. The caller
 * has no claim. */
bool partitions_make_room(struct partitions *partitions, uid_t user, int64_t size);
