/* The rows of consumers.db: the files that are or were completed, and who has them. A row names its
 * directory by a number, so that neither depth nor a rename costs anything for each file. */
#pragma once

#include "state/database.h"
#include "util/sha256.h"
#include "util/unpack.h"

enum offer_state {
    OFFER_PENDING,
    OFFER_COMPLETED,
    OFFER_VANISHED, /* it may yet turn up under another name */
    OFFER_GONE,     /* kept for a while, to know it again, or its compressed copy */
};

/* That a file whose change time is still `changed_ns` has the row's bytes. */
enum trust {
    TRUST_NONE,
    TRUST_LIKELY, /* no write was seen; enough for all but retention */
    TRUST_EXACT,  /* it was read at that change time */
};

/* What a file holds. All but `stored_digest` is of its unpacked bytes. */
struct content {
    struct digest digest, stored_digest;
    enum packing packing; /* none also if it is damaged, or past the limit on unpacking */
    int64_t size, lines;
    int64_t first_time, last_time; /* in the lines at either end; NEVER if they have none */
    uint64_t old_hash;             /* by which format 2 knew a file; not stored */
};

/* One content under one path. Owns its strings. */
struct offer {
    int64_t serial; /* 0 until it is saved */
    char *path;     /* below the source */
    char *shown;    /* its name in outboxes, in the same directory; NULL until it is owed */
    uint64_t id;    /* the same for its copies; acknowledgements go by it */
    uint64_t file;  /* a hash of its inode number and birth time */
    uint64_t inode;
    uid_t owner;
    int64_t size, modified_ns, changed_ns;
    struct content content; /* zeros if it has not been read */
    uint64_t key;           /* see match_key; 0 if it is not to be read */
    enum trust trust;
    enum offer_state state;
    bool unread; /* it waits for its digest, and no consumer sees it yet */
    bool marker;
    bool has_copy;  /* another row has, or had, its id */
    uint64_t owed;  /* a bit for each consumer */
    uint64_t stamp; /* of the settings that `marker`, `owed` and `expires` follow; 0 for none */
    int64_t since;  /* it has had its state */
    int64_t expires;
};

struct offers {
    struct offer *items;
    size_t count, capacity;
};

struct offer offer_copy(const struct offer *offer);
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
    "SELECT serial, (SELECT path FROM folders WHERE number = folder) AS directory, name, shown, "  \
    "id, file, inode, owner, size, modified, changed, digest, stored_digest, packing, "            \
    "unpacked_size, lines, first_time, last_time, key, trust, state, unread, marker, has_copy, "   \
    "owed, stamp, since, expires FROM files "
/* The number of the directory whose path is this parameter. */
#define FOLDER(parameter) "(SELECT number FROM folders WHERE path = " #parameter ")"

/* Adds what a query finds that starts with SELECT_OFFERS. */
int offers_find(struct database *database, const char *sql, const struct parameter *parameters,
                struct offers *offers);
/* The same for the first row. Its serial stays 0 if there is none. */
int offer_find(struct database *database, const char *sql, const struct parameter *parameters,
               struct offer *offer);
int offer_at(struct database *database, const char *path, struct offer *offer);
int offer_numbered(struct database *database, int64_t serial, struct offer *offer);
/* `before` is what is stored, or blank. */
int offer_save(struct database *database, const struct offer *before, const struct offer *offer);
