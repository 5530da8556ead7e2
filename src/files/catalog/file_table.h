/* The rows of source files, all in memory, so that no read waits for the database. A thread saves
 * changes shortly after, and prunes the rows of files that are gone. Any thread may call. */
#pragma once

#include "files/catalog/source_file.h"
#include "state/catalog_rows.h"
#include "state/shared_store.h"

struct file_table;

/* Told of each file that a walk finds with no row for its path, before any row is pruned. */
typedef void file_visitor(struct file_table *table, const struct source_file *file);

/* Borrows `source`, the root directory, and `shared_store`, which holds rows until they are saved.
 */
int file_table_new(struct database *database, struct shared_store *shared_store, int source,
                   file_visitor *on_unknown, struct file_table **table, struct error *error);
/* Saves what is left. */
void file_table_free(struct file_table *table);

/* Copies the row of the file with this `id`. If there is none, gives a blank one and false. */
bool file_table_get(struct file_table *table, struct file_id id, struct catalog_row *row);
/* The same for the row last seen at `place`, and for a row with this inode number and generation.
 */
bool file_table_get_at(struct file_table *table, uint64_t place, struct catalog_row *row);
bool file_table_get_twin(struct file_table *table, const struct source_file *file,
                         struct catalog_row *row);
/* Whether a row with this inode number, on any device, or the row last seen at `path` has an
 * override or is published. */
bool file_table_may_overrule(struct file_table *table, const char *path, uint64_t inode);
/* The file's place, also if it comes with no path. 0 if it cannot be known. */
uint64_t file_table_place(const struct file_table *table, const struct source_file *file);
/* Stores `row` if what is there is still `seen`, as file_table_get gave it. */
bool file_table_replace(struct file_table *table, const struct catalog_row *seen,
                        const struct catalog_row *row);
void file_table_remove(struct file_table *table, struct file_id id);
/* Commits one file's row now. */
int file_table_save(struct file_table *table, struct file_id id);
struct catalog_row catalog_row_blank(struct file_id id);
/* For other content. Holding a file back stays safe, but calling it finished does not. */
void catalog_row_unfinish(struct catalog_row *row);
