/* Keeps two hosts from sending to one name at once, since rclone can neither write nor rename on
 * the condition that a name is free. Each puts an empty file for the name into one directory, and
 * then lists that. Of two that overlap, at least one sees the other's, and takes another name. */
#pragma once

#include "ship/delivery/remote_store.h"

/* Whether uploads to this directory need reservations, and the store allows them. 1 or 0. */
int reservations_apply(struct remote_store *store, const char *directory, struct error *error);
/* Before `path` is looked at. `holder` tells this host's files apart, and is the same at each try.
 * 1 if no one else has one, and else 0. Either way it stands until it is dropped, or its holder
 * makes one for another path, as after a rename. */
int reservation_make(struct remote_store *store, const char *path, const char *holder,
                     struct error *error);
int reservation_drop(struct remote_store *store, const char *path, const char *holder,
                     struct error *error);
