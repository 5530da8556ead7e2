/* The order in which one destination's files are sent: first come, first served, except that a
 * success marker follows the earlier files of its directory, and files of one name follow each
 * other. No step looks through the queue. Both structs start zeroed; the caller does the locking.
 */
#pragma once

#include "util/hash.h"
#include "util/heap.h"
#include "util/list.h"

/* A file's position among those that share its directory, or its directory and name. */
struct lane_link {
    struct list_link link;
    struct lane *lane;
    struct turn *turn;
};

struct turn {
    struct lane_link by_directory, by_name;
    struct deadline position; /* in `ready` or in `delayed` */
    int64_t number;
    bool goes_last, blocked;
};

struct turns {
    struct hash lanes;
    struct heap ready, delayed;
    int64_t last_number;
};

/* `name` is NULL if no other file can have it. */
void turns_add(struct turns *turns, struct turn *turn, const char *directory, const char *name,
               bool goes_last);
/* When one can next be taken: INT64_MIN if at once, NEVER if all are taken or blocked. */
int64_t turns_ready_at(const struct turns *turns);
/* NULL if none is ready. It still blocks others until it is finished. */
struct turn *turns_take(struct turns *turns, int64_t now);
/* Sends a taken one to the back, to be ready at `when`. */
void turns_retry(struct turns *turns, struct turn *turn, int64_t when);
/* For a taken one. */
void turns_finish(struct turns *turns, struct turn *turn);
bool turns_has_directory(const struct turns *turns, const char *directory);
/* Ends every delay. */
void turns_hurry(struct turns *turns);
/* Before the turns that are left are freed. */
void turns_free(struct turns *turns);
