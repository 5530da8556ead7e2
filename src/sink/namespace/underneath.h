/* The sink underneath: a real directory of the sink's name in the source. It has the sink's
 * directories, and its files are handed to the journals to be routed. A change of a directory on
 * either side is made on the other; where the two differ at a mount, the real one is right. Any
 * thread may call.
 *
 * A service with systemd's DynamicUser has its directory in private/sink/ of the source, and a link
 * to that in the sink. Only those links are on both sides, and the files behind them are routed
 * too. */
#pragma once

#include "sink/layout.h"
#include "sink/namespace/entry.h"

struct underneath;

/* Whether the source's entry `name` is one that settlefs has made, or would adopt. */
bool underneath_is_usable(int source, const char *name);

/* Borrows all. */
NEVER_NULL struct underneath *underneath_new(struct entries *entries,
                                             const struct layout_paths *paths);
/* Before the journals start: gives the files that they have recovered the rights of today. */
void underneath_review(struct underneath *underneath);
/* With `waits`, it returns after the first look at the source. */
void underneath_start(struct underneath *underneath, bool waits);
/* Takes NULL. No file is handed over after it. */
void underneath_stop(struct underneath *underneath);
void underneath_free(struct underneath *underneath);
/* Deals with all that has happened there so far. */
void underneath_catch_up(struct underneath *underneath);
/* After named sinks or attributes have changed. */
void underneath_renew(struct underneath *underneath);

/* These do what those of entry.h do, and the same underneath if it is about a directory or a link.
 */
int underneath_create(struct underneath *underneath, struct entry *directory, const char *name,
                      struct owner owner, uint64_t request, struct entry **entry);
int underneath_remove(struct underneath *underneath, struct entry *directory, const char *name,
                      bool is_directory);
int underneath_rename(struct underneath *underneath, struct entry *directory, const char *name,
                      struct entry *new_directory, const char *new_name, bool may_replace);
int underneath_set_owner(struct underneath *underneath, struct entry *entry, struct owner owner);
/* The rename by which systemd turns a directory into that of a service with DynamicUser. EXDEV for
 * any other `target`, which is a path in the source.
 *
 * The kernel would go on to use the entry under its new name for as long as it had cached the old.
 * So the first call gives ESTALE, at which the kernel looks the name up and calls again. */
int underneath_make_dynamic(struct underneath *underneath, struct entry *directory,
                            const char *name, const char *target, bool is_repeated);
/* The target of such a link: one of that `name` in `entry`, or with "" `entry` itself.
 */
NEVER_NULL char *underneath_link_target(const struct underneath *underneath, struct entry *entry,
                                        const char *name);
