/* Knows a file again when its device, inode number or birth has changed. */
#pragma once

#include "files/catalog/file_table.h"

enum relation {
    RELATION_NONE,
    RELATION_SAME, /* the same file on another device number, or after overlayfs's copy-up */
    RELATION_COPY, /* a restored copy at the same path */
};

/* For a file with no row: gives the row that it inherits, still with its old id. The caller
 * checks the bytes before the offset. */
enum relation recognise_file(struct file_table *table, const struct source_file *file,
                             uint64_t place, struct catalog_row *row);
/* If the row has an override or another mark, notes the file's size and time (`stamp`) and its
 * fingerprint (`content`), which a copy must match. */
void remember_marked_content(struct catalog_row *row, const struct source_file *file);

/* A note on the file itself that the sink made it, which outlasts the state folder. It holds for
 * this size and time, and for this inode or this path, so a copy elsewhere does not inherit it.
 * Forging it takes write permission on the file, as setting an override does. */
int published_mark_set(const struct source_file *file, uint64_t place);
/* A directory is marked with its first file, so that a listing need not ask each of the others. */
bool published_marks_absent(int directory);
bool published_mark_holds(const struct source_file *file, uint64_t place);
