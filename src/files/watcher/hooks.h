/* Runs on.completed commands in the background. Nothing is queued on disk: a file's row says
 * which completion a command has succeeded for, and the next mount runs whatever is still owed. */
#pragma once

#include "base/json.h"
#include "files/completion/completion.h"

struct hooks;

/* Commands get paths below `mountpoint`. */
struct hooks *hooks_new(struct completion *completion, struct bus *bus, int source,
                        const char *mountpoint);
/* Gives running commands a moment, then kills them. The second does so too. */
void hooks_stop(struct hooks *hooks);
void hooks_free(struct hooks *hooks);

/* Runs the file's command, unless by then it is not completed or has been handled. */
void hooks_add(struct hooks *hooks, const char *path);
/* Waits until every command has had its first try, or for `patience`. */
void hooks_settle(struct hooks *hooks, int64_t patience);
/* Its counts, and some of the files for which the command keeps failing. */
json_t *hooks_describe(struct hooks *hooks);
