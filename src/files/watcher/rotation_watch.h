/* Tells rotations from the watcher's other news, and notes them. For one thread. */
#pragma once

#include "files/catalog/rotations.h"
#include "files/completion/rules.h"
#include "files/watcher/observer.h"

struct rotation_watch;

/* Borrows both. */
NEVER_NULL struct rotation_watch *rotation_watch_new(struct rotations *rotations, int source);
void rotation_watch_free(struct rotation_watch *watch);

/* For each half of a rename. The second may not be seen. */
void rotation_watch_left(struct rotation_watch *watch, const char *from);
void rotation_watch_renamed(struct rotation_watch *watch, const char *from, const char *to);
/* For each file that a strategy which goes by rotation is about to judge, and then has. */
void rotation_watch_before(struct rotation_watch *watch, const struct source_file *file);
void rotation_watch_after(struct rotation_watch *watch, const struct source_file *file,
                          const struct judgement *judgement, enum activity activity);
void rotation_watch_lost(struct rotation_watch *watch, const char *path);
/* Adds the paths that are to be judged again. */
void rotation_watch_end_pass(struct rotation_watch *watch, bool whole, struct strings *changed);
