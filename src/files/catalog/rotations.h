/* What rotation has been seen to do, by file, so that it lasts through renames and remounts. Any
 * thread may call, and one at a time may change it. A look never waits for the database. */
#pragma once

#include "files/catalog/source_file.h"
#include "state/database.h"

/* Stored. */
enum history_kind {
    HISTORY_NONE,
    HISTORY_RENAMED, /* away from its log's live name */
    HISTORY_COPIED,  /* from its log, which was then truncated */
    HISTORY_COUNTED, /* it is in a series that counts upwards, whose earlier files may go */
    HISTORY_LIVE,    /* files have been rotated away from its numbered name; not stored */
};

struct history {
    enum history_kind kind;
    char *log; /* below the source; the caller's to free */
};

struct rotations;

/* Borrows both. */
int rotations_new(struct database *database, int source, struct rotations **rotations);
void rotations_free(struct rotations *rotations);

/* A compressed file has the history of the one that had its plain name. */
struct history rotations_look(struct rotations *rotations, const struct source_file *file);
/* Whether files have been rotated away from this path. */
bool rotations_is_log(struct rotations *rotations, const char *path);
/* Adds the paths of that log's files that are not `usual`, each with a NUL byte, as far as an
 * attribute has room. */
void rotations_list_unusual(struct rotations *rotations, const char *log,
                            bool (*is_usual)(const char *path, const char *log),
                            struct buffer *paths);

/* Also notes where the file now is. With HISTORY_NONE, forgets it. */
void rotations_note(struct rotations *rotations, const struct source_file *file,
                    enum history_kind kind, const char *log);
/* Saves what has been noted. After a pass over the `whole` source, or once there are twice as many,
 * forgets the files that are gone. */
void rotations_settle(struct rotations *rotations, bool whole);
