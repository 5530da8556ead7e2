/* An input is a file that a writer routes from an offset, where another writer is given its bytes
 * by write().
 *
 *     0            position             seen
 *     |  routed    | unfinished record  |  not read yet ...
 *
 * `position` is committed together with the records before it, so whoever goes on from there routes
 * each record once. Every input has the same life (writer.h): it is started, routed a block at a
 * time, removed, and ended. Its row comes first and goes last.
 *
 * A *complete* input is synced before it is routed, and is the durable copy of its records until
 * their outputs are. It may be packed, so it is read only forwards, and its writer keeps the
 * unfinished record in memory. The backlog drives it.
 *
 * A *growing* input is still being appended to, and nothing in it is durable unless its program has
 * synced. Its unfinished record stays in the file and is read again. A mark beside it is raised
 * before each block, so that a power cut doubles nothing. Whoever sees it grow drives it.
 *
 * A *followed* input is routed as a complete one, but its driver reads it, and its position is in
 * the row of its text (state/followed_rows.h). It is neither started, removed nor ended.
 *
 * A new kind is a line in the table of input.c, and a way to find its file by its stored name. */
#pragma once

#include "sink/route/routes.h"
#include "sink/stream/journal_file.h"

enum input_kind {
    INPUT_STAGED,   /* a file of the spool that has got its real name in the sink */
    INPUT_REPLAY,   /* a file that was set aside, where it lies */
    INPUT_JOURNAL,  /* see journal_file.h; also a file in the sink underneath */
    INPUT_FOLLOWED, /* a log of the source; see follow/visit.h */
};

struct input {
    const struct routes_options *parts;
    enum input_kind kind;
    char *name;
    int64_t size;     /* if it is complete */
    int64_t start;    /* if it grows: the offset of its first byte, */
    bool starts_file; /* which is known only if no one had written records to its sink file */
    /* Under its writer's lock. */
    int64_t position, seen; /* the second only if it grows */
    bool is_routed;         /* to its end */
    bool may_be_synced;     /* the block under way, by a synchronous write */
    bool owes_sync;         /* of the database, before the mark may pass what was durable in it */
    /* Its file: that of a growing one, or between input_open and input_close a complete one's. */
    struct journal_file *journal;
    int directory, fd; /* the second is negative if it is gone */
    struct unpacker *text;
};

/* `parts` is borrowed, `path` is located, and `journal` is taken over. */
NEVER_NULL struct input *input_new_staged(const struct routes_options *parts, const char *name,
                                          int64_t size);
NEVER_NULL struct input *input_new_replay(const struct routes_options *parts, const char *path,
                                          const struct file_status *status);
NEVER_NULL struct input *input_new_journal(const struct routes_options *parts,
                                           struct journal_file *journal, bool starts_file);
/* The stored name of a followed one, and back. The second gives 0 for any other, and for NULL. */
NEVER_NULL char *input_followed_name(int64_t text);
int64_t input_followed_text(const struct input *input);
void input_free(struct input *input);

/* All three are false for NULL. */
bool input_grows(const struct input *input);
bool input_is_complete(const struct input *input);
bool input_accepts_late(const struct input *input);

/* An input as rows and shared records have it. All zeros stand for none. */
struct stored_input {
    const char *name;
    int64_t size;
    bool is_journal;
    int64_t position, seen;
};

struct stored_input input_store(const struct input *input);
/* With no file open yet. NULL for none. */
struct input *input_restore(const struct routes_options *parts, struct stored_input stored);

/* The next five are for a complete input. `path` is its name in the sink. Opening makes it durable.
 */
int input_open(struct input *input, const char *path);
void input_close(struct input *input);
/* The name whose ending says how it is packed. */
const char *input_packed_name(const struct input *input, const char *path);
/* Where people are told that it is. */
NEVER_NULL char *input_shown_path(const struct input *input);
/* Makes the one of this name durable, from any thread. */
int input_sync_named(const struct routes_options *parts, const char *name, bool *exists);

struct input_block {
    struct journal_bytes content;
    bool is_last;      /* of a complete input */
    bool is_cut_short; /* and a power cut has taken its end */
};

/* A complete input ignores `until`, and gives a block of its own size. */
int input_read(struct input *input, int64_t from, int64_t until, struct input_block *block);
void input_block_free(struct input_block *block);
#define AUTO_INPUT_BLOCK __attribute__((cleanup(input_block_free)))

/* Moves a growing input's mark. */
int input_set_mark(struct input *input, int64_t routed);
/* Removes its file, of which a growing one has `size` bytes. May be repeated. */
int input_remove(struct input *input, int64_t size);
