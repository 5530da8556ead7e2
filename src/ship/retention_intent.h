/* A note in the state folder of the one file that retention is taking, from which the next server
 * undoes what a crash has left half done. */
#pragma once

#include "state/catalog_rows.h"

struct intent {
    struct file_id id;
    enum override override; /* as the file had it */
    char *path;
    char *target; /* the located directory that it is moving to; empty for a removal */
};

/* That of a move is durable. */
int intent_write(const char *state_path, const struct intent *intent);
void intent_clear(const char *state_path);
/* False if there is none. Else the caller frees both strings. */
bool intent_read(const char *state_path, struct intent *intent);
/* Keeps room for a note, so that files can be moved off a full disk. */
void intent_reserve(const char *state_path);
