/* Temporary files and their rows. The row comes first and goes last, so that recovery knows every
 * file. */
#pragma once

#include "sink/output/store.h"

/* A blank row with the next id. */
struct output_row temporary_new_row(const struct store *store);
/* Says where it will end up. `directory` is what a template gave. */
int temporary_aim(const struct store *store, struct output_row *row, const char *destination,
                  const char *directory);
/* Saves an aimed and named row, and makes its file in the row's directory, or if that is not set,
 * in the spool. With a `prefix` the name is _tmp_<prefix>_<n><suffix>. Returns a descriptor. */
int temporary_create(const struct store *store, struct output_row *row, uid_t spender,
                     struct owner owner, const char *prefix, const char *suffix);
/* Removes the file, if it is still the row's, and then the row. */
int temporary_discard(const struct store *store, const struct output_row *row);

/* Tells the files that have had one name apart. Never 0. */
uint64_t temporary_identity(const struct file_status *status);
/* ENOENT unless `name` in that directory is the row's file. */
int temporary_check(const struct store *store, const char *directory, const char *name,
                    const struct output_row *row);
/* Removes it durably if so: a file that outlived its row would be taken for a stray. */
int temporary_remove(const struct store *store, const char *directory, const char *name,
                     const struct output_row *row);
/* Opens the row's regular file, and no device or link put in its place. ENOENT if there is none. */
int temporary_open(const struct store *store, const struct output_row *row,
                   struct file_status *status);

/* While a file is temporary its owner can read and write it, so that it can be opened again. */
int apply_owner(int fd, struct owner owner, bool temporary);
