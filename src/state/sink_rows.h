/* What the sink needs in order to finish its work after a crash. */
#pragma once

#include <sys/types.h>

#include "state/database.h"

struct owner {
    uid_t uid;
    gid_t gid;
    mode_t mode;
};

static inline bool owner_equals(struct owner a, struct owner b)
{
    return a.uid == b.uid && a.gid == b.gid && (a.mode & 0777) == (b.mode & 0777);
}

enum output_phase {
    PHASE_OPEN,
    PHASE_COPIED, /* its compressed or rescued copy is whole and synced, and replaces it */
    PHASE_QUEUED, /* waits for delivery */
    PHASE_MARKER, /* the same, for a success marker, which goes last */
    PHASE_UNMARK, /* the same, for the removal of a marker whose directory is open again */
};

/* What recovery does with the bytes past an output's `kept`. */
enum output_tail {
    TAIL_LINES,       /* keeps the whole lines */
    TAIL_UNCONFIRMED, /* a write was under way, which counts as a whole or not at all */
    TAIL_REPEATED,    /* the same, and its bytes are durable elsewhere and will be written again */
};

/* An output file, from before it is made until it is final. The row owns its strings. */
struct output_row {
    int64_t id; /* the serial of its UUID */
    enum output_phase stage;
    char *directory;   /* where it is: below the source, or absolute; the spool if it is remote */
    char *temporary;   /* its name there */
    uint64_t identity; /* a hash of its inode number and birth time; 0 until it exists */
    char *destination; /* NULL for local */
    char *final_directory;
    char *name, *other_name; /* the final name, and the one to use if that is taken */
    int compression;         /* an enum compression */
    bool framed;             /* it holds records, so a torn end can be cut off */
    int64_t kept;            /* a record ends here */
    enum output_tail tail;
    char *start_pattern;        /* of its records, if they can have several lines */
    char *error_directory;      /* for what recovery cuts off */
    char *claimed_name;         /* the remote name that was found free and may be uploaded to */
    char *link;                 /* sink.current.link, as located; or NULL */
    struct buffer label;        /* of a file that is set aside: its attributes, packed */
    struct buffer record_rules; /* for compressing it; see record_rules_save */
    int64_t sequence, number;   /* as in its stamp; 0 with none */
};

int output_row_save(struct database *database, const struct output_row *row);
int output_row_delete(struct database *database, int64_t id);
/* In the order made. `take` takes over the row's strings. */
int output_rows_load(struct database *database, void (*take)(struct output_row *row, void *context),
                     void *context);
/* Turns every TAIL_UNCONFIRMED into TAIL_REPEATED. */
int output_rows_disown_tails(struct database *database);
/* The highest id there has ever been. */
int output_rows_last_id(struct database *database, int64_t *id);
void output_row_free(struct output_row *row);

struct marker_row {
    const char *destination; /* empty for local */
    const char *directory, *name;
    int64_t deadline;
};

int marker_row_save(struct database *database, const struct marker_row *row);
int marker_row_delete(struct database *database, const struct marker_row *row);
int marker_rows_load(struct database *database,
                     void (*take)(const struct marker_row *row, void *context), void *context);

enum held_flags {
    HELD_DURABLE = 1,       /* its bytes must outlast a power cut */
    HELD_OVERSIZED = 2,     /* they go on a record that is too large */
    HELD_MID_LINE = 4,      /* inside a line of it */
    HELD_HEADER_UNUSED = 8, /* no row has followed the header yet */
    HELD_JOURNAL = 16,      /* its input is a journal */
    HELD_IN_ARRAY = 32,     /* they are inside an array of JSON */
    HELD_PACKED = 64,       /* they are members; see sink/stream/members.h */
};

/* Bytes that a writer has had accepted, and that are in no output file yet. */
struct held_row {
    int64_t id;
    const char *path; /* in the sink */
    uid_t writer;
    struct owner owner;
    struct slice header, attributes;
    unsigned flags;
    /* If set, the bytes are not in the database but in this file; see sink/stream/input.h. */
    const char *input;
    int64_t position, input_size;
    int64_t routed_text; /* how much of the first member is routed, unpacked */
    int64_t block_end; /* of a journal: the bytes up to here are being written. Saving clears it */
};

/* Keeps the first `kept` bytes stored before, and adds `more`. Needs a transaction. */
int held_row_save(struct database *database, const struct held_row *row, size_t kept,
                  struct slice more);
int held_row_begin_block(struct database *database, int64_t id, int64_t end);
/* Needs a transaction. */
int held_row_delete(struct database *database, int64_t id);
int held_rows_load(struct database *database,
                   void (*take)(const struct held_row *row, void *context), void *context);
int held_row_bytes(struct database *database, int64_t id, struct buffer *bytes);

struct directory_row {
    const char *path; /* in the sink; empty for the sink itself */
    struct owner owner;
    struct slice attributes; /* as base/attributes.h packs them */
};

int directory_row_save(struct database *database, const struct directory_row *row);
int directory_row_delete(struct database *database, const char *path);
/* Parents come before their children. */
int directory_rows_load(struct database *database,
                        void (*take)(const struct directory_row *row, void *context),
                        void *context);

/* A file that a logger keeps for itself in the sink, while there is no mount. */
struct bookkeeping_row {
    const char *path;
    struct owner owner;
    struct slice bytes;
};

int bookkeeping_row_save(struct database *database, const struct bookkeeping_row *row);
int bookkeeping_row_delete(struct database *database, const char *path);
int bookkeeping_rows_load(struct database *database,
                          void (*take)(const struct bookkeeping_row *row, void *context),
                          void *context);

/* The last header written to a user's file at a path in the sink. Each user has a share of bytes,
 * in which the latest are kept. */
int header_row_save(struct database *database, uid_t owner, const char *path, struct slice header);
int header_row_load(struct database *database, uid_t owner, const char *path,
                    struct buffer *header);

/* Whether every temporary file has a row, and will have one after a power cut. */
enum census { CENSUS_UNKNOWN, CENSUS_UNLESS_POWER_CUT, CENSUS_COMPLETE };
int census_save(struct database *database, enum census census);
int census_load(struct database *database, enum census *census);
/* The census is unknown again if the last mount had another directory as its source. */
int census_note_source(struct database *database, uint64_t source);

/* The identity of the sink underneath that has been given every directory with a row; or 0. */
int underneath_fact_load(struct database *database, uint64_t *identity);
int underneath_fact_save(struct database *database, uint64_t identity);
