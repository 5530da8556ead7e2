/* The strategies that come with settlefs. */
#pragma once

#include <settlefs/strategy.h>

#include "base/memory.h"
#include "base/os/rights.h"
#include "files/catalog/rotations.h"
#include "files/completion/rotation.h"

extern const struct settlefs_strategy eof_strategy, scheduled_strategy, daily_strategy,
    published_strategy, idle_strategy, closed_strategy, marker_strategy, superseded_strategy,
    rotated_strategy, never_strategy, all_strategy, any_strategy;

/* What a built-in strategy's `file` is the start of. */
struct judged_file {
    struct settlefs_file public;
    uid_t owner;
    struct history history;
    enum numbering *numbering;
    int64_t *awaited;
    char *marker; /* with room for a name */
};

static inline uid_t judged_owner(const struct settlefs_file *file)
{
    return ((const struct judged_file *)file)->owner;
}

/* Whether a name beside `file` that `speaker` owns may make it finished. */
static inline bool counts_for(uid_t speaker, const struct settlefs_file *file)
{
    return rights_speaks_for(speaker, judged_owner(file), file->directory);
}

/* For a verdict with no due time, since it waits for more: when time no longer holds the file back.
 */
static inline void note_awaited(const struct settlefs_file *file, int64_t time)
{
    *((const struct judged_file *)file)->awaited = time;
}

/* What a file's path alone says. */
enum hint { HINT_NONE, HINT_COMPLETED, HINT_NOT_COMPLETED };
/* Agrees with the strategy's should_complete for any file at `path`, or gives HINT_NONE. */
typedef enum hint path_judge(void *instance, const char *path, int64_t now);

path_judge scheduled_judge_path;

/* As `closed`, for a file that has not been written lately. */
void closed_judge_quiet(const struct settlefs_file *file, struct settlefs_verdict *verdict);

void verdict_set(struct settlefs_verdict *verdict, enum settlefs_state state, const char *reason,
                 ...) PRINTF_LIKE(3, 4);
