/* Keeps the bytes of owed files within reach, in case they are removed underneath the mount. A pin
 * is a descriptor, which the next server inherits; or, once those run short on a mount of root's, a
 * mapping. A hard link would not do: gzip refuses a file that has one. The caller does the locking.
 */
#pragma once

#include "files/catalog/source_file.h"
#include "state/index_rows.h"

struct pins;

/* For a new server, before it closes the descriptors that no one has claimed. */
void pins_claim_descriptors(void);
NEVER_NULL struct pins *pins_new(int source);
void pins_free(struct pins *pins);

/* Pins the row's file, unless it is pinned or not at its path. False if there are too many pins. */
bool pins_add(struct pins *pins, const struct file_row *row);
/* The same for a file that is about to be removed, also on a network file system, where the client
 * then keeps it under a hidden name. */
bool pins_add_leaving(struct pins *pins, const struct file_row *row,
                      const struct source_file *file);
void pins_remove(struct pins *pins, int64_t serial);
/* Removes those of files that have no name left, and for whose descriptor `is_due` holds. */
void pins_drop_removed(struct pins *pins, bool (*is_due)(int fd));
/* Whether so many were refused and have since been removed that it pays to add them again. */
bool pins_take_vacancy(struct pins *pins);

/* New descriptors, for source_file_close: on the row's file, and on its directory if that is known.
 * ENOENT if it has no pin. */
int pins_open(struct pins *pins, const struct file_row *row, struct source_file *file);
void pins_list(const struct pins *pins, struct serials *serials);
