/* Names that are written below a closed directory of the sink, and the values of fields, show only
 * in directories that are as closed.
 *
 * Where a template gives such a directory a counterpart that takes no one else's files, that one is
 * closed. Elsewhere the writer gets a private directory within the template's area.
 *
 * The closed directories above a file travel with its attributes, under a name that no user can
 * set, and so outlast a restart or a crash as those do. */
#pragma once

#include "sink/output/output_dirs.h"
#include "sink/route/profile.h"
#include "state/sink_rows.h"

/* On the way down from the source's root, whose owner and mode `rights` starts as. */
struct descent {
    struct owner rights; /* of those who can list every directory so far */
    uid_t parent_owner;
    bool is_contested; /* several users could have chosen the names so far */
};

/* Takes the next directory, the sink itself first. True if it shuts out more than those above. */
bool descent_enter(struct descent *descent, struct owner directory, bool *is_contested);
/* Adds a directory for which that was so. */
void privacy_note(struct owner rights, bool is_contested, const char *path,
                  struct buffer *attributes);

/* What follows for one writer. Starts zeroed. */
struct privacy {
    struct closed_dirs closed;
    char *private_name;            /* NULL if nothing above the file is closed */
    bool is_exposed[AREA_COUNT];   /* some closed directory has no counterpart there */
    const char *cover[AREA_COUNT]; /* the deepest counterpart, in `closed` */
};

/* `file` is the path written, below its sink. */
void privacy_find(struct privacy *privacy, const struct profile *profile, const char *file,
                  struct slice attributes);
void privacy_free(struct privacy *privacy);
/* Where what a template gave must go instead; NULL if it may stay. */
char *privacy_move(const struct privacy *privacy, const struct profile *profile,
                   enum area_kind kind, const char *path);
