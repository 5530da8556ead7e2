/* The rows of consumers.db: the files that are or were completed, and who has them. Paths are found
 * by their hashes. */
#pragma once

#include "state/database.h"

enum offer_state {
    OFFER_PENDING,
    OFFER_COMPLETED,
    OFFER_VANISHED, /* it may yet turn up under another name */
    OFFER_GONE,     /* kept for a while, to know its compressed copy */
};

/* One content under one path. Owns its strings. */
struct offer {
    int64_t serial; /* 0 until it is saved */
    char *path;     /* below the source */
    char *shown;    /* its name in outboxes, in the same directory; NULL until it is owed */
    uint64_t id;    /* the same for its copies */
    uint64_t file;  /* a hash of its inode number and birth time */
    uint64_t inode;
    int64_t size, modified_ns;
    uint64_t likeness; /* see consumers/likeness.h */
    enum offer_state state;
    bool packed, marker;
    bool kin;       /* another row has, or had, its id */
    uint64_t owed;  /* a bit for each consumer */
    uint64_t stamp; /* of the terms that `marker`, `owed` and `expires` follow; 0 for none */
    int64_t since;  /* it has had its state */
    int64_t expires;
};

struct offers {
    struct offer *items;
    size_t count, capacity;
};

void offer_free(struct offer *offer);
#define AUTO_OFFER __attribute__((cleanup(offer_free)))
void offers_free(struct offers *offers);
#define AUTO_OFFERS __attribute__((cleanup(offers_free)))
/* A hash under which the paths of one directory lie together, so that a scan stays on a few pages.
 */
uint64_t place_of(const char *path);
/* Its path in outboxes. */
NEVER_NULL char *offer_shown_path(const struct offer *offer);

#define SELECT_OFFERS                                                                              \
    "SELECT serial, path, shown, id, file, inode, size, modified, likeness, state, packed, "       \
    "marker, kin, owed, stamp, since, expires FROM offers "

/* Adds what a query finds that starts with SELECT_OFFERS. */
int offers_find(struct database *database, const char *sql, const struct parameter *parameters,
                struct offers *offers);
/* The same for the first row. Its serial stays 0 if there is none. */
int offer_find(struct database *database, const char *sql, const struct parameter *parameters,
               struct offer *offer);
int offer_at(struct database *database, const char *path, struct offer *offer);
int offer_numbered(struct database *database, int64_t serial, struct offer *offer);
int offer_save(struct database *database, const struct offer *offer);
