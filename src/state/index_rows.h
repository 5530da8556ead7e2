/* The rows of consumers.db: the files that are or were completed, and who has them. A row names its
 * directory by a number, so that neither depth nor a rename costs anything for each file. */
#pragma once

#include "base/sha256.h"
#include "base/unpack.h"
#include "state/database.h"

enum file_row_state {
    ROW_PENDING,
    ROW_COMPLETED,
    ROW_VANISHED, /* it may yet turn up under another name */
    ROW_GONE,     /* kept for a while, to know it again, or its compressed copy */
    ROW_HELD,     /* it is gone from the source, but kept for those who are owed it */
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
struct file_row {
    int64_t serial; /* 0 until it is saved */
    char *path;     /* below the source */
    char *shown;    /* its name in outboxes, in the same directory; NULL until it is owed */
    uint64_t id;    /* the same for its copies; acknowledgements go by it */
    uint64_t file;  /* a hash of its inode number and birth time */
    uint64_t inode;
    uid_t owner;
    int64_t size, modified_ns, changed_ns;
    int64_t disk_size;
    int64_t aged_from; /* its modification time, or when it was first seen if that is earlier */
    struct strings
        former; /* paths under which a consumer's match covered it, and `path` does not */
    struct content content; /* zeros if it has not been read */
    uint64_t key;           /* see match_key; 0 if it is not to be read */
    enum trust trust;
    enum file_row_state state;
    bool unread; /* it waits for its digest, and no consumer sees it yet */
    bool marker;
    int numbering;            /* an enum numbering; not stored */
    bool is_nearly_completed; /* rotated, and only not yet quiet; not stored */
    bool is_rewritten;        /* see match_is_rewrite */
    bool has_copy;            /* another row has, or had, its id */
    uint64_t owed;            /* a bit for each consumer */
    uint64_t stamp; /* of the settings that `marker`, `owed` and `expires` follow; 0 for none */
    int64_t since;  /* it has had its state */
    int64_t expires;
};

struct file_rows {
    struct file_row *items;
    size_t count, capacity;
};

struct file_row file_row_copy(const struct file_row *row);
void file_row_free(struct file_row *row);
#define AUTO_FILE_ROW __attribute__((cleanup(file_row_free)))
void file_rows_free(struct file_rows *rows);
#define AUTO_FILE_ROWS __attribute__((cleanup(file_rows_free)))
/* A hash under which the paths of one directory lie together, so that a scan stays on a few pages.
 */
uint64_t place_of(const char *path);
/* Its path in outboxes. */
NEVER_NULL char *file_row_shown_path(const struct file_row *row);

#define SELECT_FILE_ROWS                                                                           \
    "SELECT serial, (SELECT path FROM folders WHERE number = folder) AS directory, name, shown, "  \
    "is_rewritten, id, file, inode, owner, size, modified, changed, digest, stored_digest, "       \
    "packing, "                                                                                    \
    "unpacked_size, lines, first_time, last_time, key, trust, state, unread, marker, has_copy, "   \
    "owed, stamp, since, expires, disk_size, aged_from, former FROM files "
/* The number of the directory whose path is this parameter. */
#define FOLDER(parameter) "(SELECT number FROM folders WHERE path = " #parameter ")"

struct serials {
    int64_t *items;
    size_t count, capacity;
};

void serials_free(struct serials *serials);
#define AUTO_SERIALS __attribute__((cleanup(serials_free)))
/* Adds the column `value` of what a query finds. */
int serials_find(struct database *database, const char *sql, const struct parameter *parameters,
                 struct serials *serials);

/* Adds what a query finds that starts with SELECT_FILE_ROWS. */
int file_rows_find(struct database *database, const char *sql, const struct parameter *parameters,
                   struct file_rows *rows);
/* The same for the first row. Its serial stays 0 if there is none. */
int file_row_find(struct database *database, const char *sql, const struct parameter *parameters,
                  struct file_row *row);
int file_row_at(struct database *database, const char *path, struct file_row *row);
int file_row_numbered(struct database *database, int64_t serial, struct file_row *row);
/* `before` is what is stored, or blank. */
int file_row_save(struct database *database, const struct file_row *before,
                  const struct file_row *row);
