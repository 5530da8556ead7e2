/* How far a log file has been read, in a form that finds the same content again after a rename, a
 * copy, compression or a restore.
 *
 * The bytes decide whether a position can be in a file at all. Files may start alike, as with a
 * header, so where several fit: the one with its identity has it, else the oldest that no other
 * position has. A position at 0 fits every file, and says something only by its identity. */
#pragma once

#include "base/os/files.h"
#include "base/records/unpacked.h"

/* Part of stored formats, as are the hashes. */
enum { POSITION_WINDOW = 1024 };

/* Plain data. Zeroed, it is the start of no file in particular. */
struct position {
    struct file_id id; /* of the file in which it was last seen */
    int64_t offset;    /* unpacked */
    /* Of the first and of the last POSITION_WINDOW bytes before `offset`, or of all if fewer. */
    uint64_t head, tail;
};

/* The bytes behind those hashes. A reader that keeps them needs no second look at the file, which
 * may have been truncated by then. Starts zeroed. */
struct position_windows {
    char head[POSITION_WINDOW], tail[POSITION_WINDOW];
};

/* Moves it past `bytes`, which are those at its offset. */
void position_advance(struct position *position, struct position_windows *windows,
                      struct slice bytes);
/* The position at `offset`. ENODATA if the content is shorter. `windows` may be NULL. */
int position_take(struct unpacked *file, struct file_id id, int64_t offset,
                  struct position *position, struct position_windows *windows, struct error *cause);

enum position_fit {
    POSITION_FOREIGN, /* other bytes: another file, or one that was truncated and written anew */
    POSITION_BEYOND,  /* it starts alike but ends sooner, as a copy does that was made earlier */
    POSITION_FITS,
};

/* If it fits, this fills `windows`, unless that is NULL. Check a plain file after each read and
 * before using the bytes: then they are not those of a file that was truncated meanwhile. */
int position_check(const struct position *position, struct unpacked *file, enum position_fit *fit,
                   struct position_windows *windows, struct error *cause);

struct position_text {
    char text[5 * 17];
};

/* One word, for storing. The device is left out. */
struct position_text position_format(const struct position *position);
bool position_parse(const char *text, struct position *position);
