/* A file that is kept in one piece until its writers are done. It is one output, whose row points
 * to the error directory until it is sent, so that is where a crash leaves it. For one thread at a
 * time.
 */
#pragma once

#include "sink/route/routes.h"

struct whole_file {
    struct routes *routes;
    struct output *output;
    int64_t size;
    int64_t began;     /* its arrival time */
    bool staged;       /* it is in the spool, and will be cut into records if it can be */
    char *cause;       /* for setting it aside, whatever happens next; or NULL */
    int64_t failed_at; /* the offset of a write that failed and has not been repeated; or -1 */
    int64_t filled;    /* only NULs have been written past this */
    /* Its holder's to set. */
    unsigned writers; /* open handles */
    bool accepts_late;
    int64_t start;  /* the offset of its first byte in the sink file, whose beginning has gone */
    bool is_grown;  /* it began with a truncation that made room */
    bool is_mapped; /* it has been written through a mapping */
};

/* Names that programs give a file while they copy it. */
bool is_staging_name(const char *name);
/* Those of them that a logger may also give a file of its own, which is small. */
bool may_be_bookkeeping(const char *name, int64_t size);

/* Unless it is `staged`, it is made beside its final name if that is known, so that sending is a
 * rename. */
int whole_file_new(struct routes *routes, const struct origin *origin, bool staged,
                   struct whole_file **file);
/* One that the last server had. NULL if it has been finished. */
struct whole_file *whole_file_resume(struct routes *routes, const struct origin *origin,
                                     uint64_t key);
uint64_t whole_file_key(const struct whole_file *file);
/* Adds what whole_file_resume needs to `transaction`. Each change of the file must be followed by
 * this.
 */
void whole_file_put(const struct whole_file *file, struct transaction *transaction);

/* Offsets and sizes count from `start` bytes before the file, and those read as NULs. */
int whole_file_write(struct whole_file *file, uid_t user, struct slice bytes, int64_t offset);
ssize_t whole_file_read(struct whole_file *file, char *bytes, size_t size, int64_t offset);
int whole_file_truncate(struct whole_file *file, int64_t size);
int whole_file_set_times(struct whole_file *file, const struct timespec times[2]);
int whole_file_sync(struct whole_file *file);
/* If it holds lines that were written through a mapping, cuts off the room that is left behind
 * them, and returns true. */
bool whole_file_trim_mapped_log(struct whole_file *file);
/* Whatever happens next, it goes to the error directory. The first cause stays. */
void whole_file_reject(struct whole_file *file, const char *cause);
bool whole_file_is_rejected(const struct whole_file *file);

/* Which of the three calls below is to end it, if `path` is its name in the sink. */
enum whole_file_end { WHOLE_SEND, WHOLE_DISCARD, WHOLE_HAND_OVER };
enum whole_file_end whole_file_choose_end(struct whole_file *file, const char *path);

/* Each frees it. The first publishes it as `origin` now is, or sets it aside. The last leaves it in
 * the spool as no output, once a transaction has deleted its row. */
void whole_file_send(struct whole_file *file, const struct origin *origin);
void whole_file_discard(struct whole_file *file);
void whole_file_hand_over(struct whole_file *file);
