/* Complete once rotation has set it aside. Live logs have numbers and dates in their names too, so
 * a doubtful suffix counts only beside the file that has taken over. */
#include "base/duration.h"
#include "base/os/files.h"
#include "base/text.h"
#include "files/completion/rotation.h"
#include "files/strategies/builtin.h"
#include "files/strategies/series_order.h"
#include "files/strategies/survey.h"

#define QUIET_TIME (5 * SECOND)
/* A logger goes on with its old file until it is told of the new one. */
#define HANDOVER_TIME MINUTE

static int configure(const struct settlefs_settings *settings UNUSED, void **instance)
{
    *instance = surveys_new_dated();
    return 0;
}

static void release(void *instance)
{
    surveys_free(instance);
}

/* Not if it is a leftover, or a second name for the file itself. Notes what could change that. */
static bool has_taken_over(const struct settlefs_file *file, const char *name, bool compressed,
                           struct settlefs_verdict *verdict)
{
    struct file_status other;
    struct file_status own;
    if (!*name || file_status_at(file->directory, name, &other) < 0 || !S_ISREG(other.stat.st_mode))
        return false;
    if (other.stat.st_nlink > 1 && file_status_at(file->directory, file->name, &own) == 0 &&
        file_id_equals(own.id, other.id))
        return false;
    if (counts_for(other.stat.st_uid, file) &&
        (compressed ||
         timespec_ns(other.stat.st_mtim) / NS_PER_MS >= file->modified - HANDOVER_TIME))
        return true;
    verdict->depends_on |= SETTLEFS_WRITES_BESIDE;
    return false;
}

static bool is_followed(const struct settlefs_file *file, const struct strings *latest,
                        bool compressed, struct settlefs_verdict *verdict)
{
    for (size_t i = 0; i < latest->count; i++)
        if (rotation_is_later(latest->items[i], file->name) &&
            has_taken_over(file, latest->items[i], compressed, verdict))
            return true;
    return false;
}

static bool is_past(struct surveys *surveys, const struct settlefs_file *file, const char *live,
                    bool compressed, struct settlefs_verdict *verdict)
{
    if (has_taken_over(file, live, compressed, verdict))
        return true;
    AUTO_STRINGS struct strings latest = {0};
    bool current = surveys_recall(surveys, file, live, &latest);
    if (is_followed(file, &latest, compressed, verdict))
        return true;
    int result = current || file->directory < 0 ? 0 : surveys_look(surveys, file, live, &latest);
    if (result < 0)
        verdict_set(verdict, SETTLEFS_INVALID, "Its directory cannot be listed: %s.",
                    error_text(result));
    else if (is_followed(file, &latest, compressed, verdict))
        return true;
    else
        verdict_set(verdict, SETTLEFS_PENDING,
                    "It may be the live log: no undated or later file has taken over from it.");
    return false;
}

/* Xorg.1.log, gc.log.0 and log.10.0.0.1 are live. */
static bool is_shifted(const struct settlefs_file *file, struct rotation rotation, const char *live,
                       struct settlefs_verdict *verdict)
{
    const char *name = file->name;
    bool inner = rotation.end < rotation.plain;
    bool doubtful = inner || name[rotation.start + 1] == '0' || is_digit(name[rotation.start - 1]);
    struct series_member sibling;
    if (name[rotation.plain] || !doubtful)
        return true;
    /* Whereas worker.1.log is written beside worker.log, a rotated one ends as that begins. */
    if (series_member_find(file->directory, live, &sibling) && counts_for(sibling.owner, file) &&
        (!inner || sibling.begun_ns / NS_PER_MS >= file->modified - SECOND))
        return true;
    verdict_set(verdict, SETTLEFS_PENDING,
                "Its number may be a part of its name: no %s has taken over from it.", live);
    return false;
}

/* A compressor that is done removes the original, or gives the copy its modification time. One
 * that was killed has done neither. */
static bool is_whole(const struct settlefs_file *file, struct rotation rotation,
                     struct settlefs_verdict *verdict)
{
    AUTO_FREE char *name = xmemdup(file->name, rotation.plain);
    struct series_member original;
    /* Root's copy of a user's file gets that owner only when it is done. */
    bool has_original = series_member_find(file->directory, name, &original) &&
                        (counts_for(original.owner, file) ||
                         rights_speaks_for(judged_owner(file), original.owner, file->directory));
    if (file->size > 0 && !(has_original && original.modified_ns / NS_PER_MS < file->modified))
        return true;
    verdict_set(verdict, SETTLEFS_PENDING, "It is an unfinished copy of %s.", name);
    return false;
}

static void should_complete(void *instance, const struct settlefs_file *file,
                            struct settlefs_verdict *verdict)
{
    struct rotation rotation = rotation_suspected(file->name);
    if (rotation.kind == ROTATION_NONE) {
        verdict_set(verdict, SETTLEFS_PENDING, "Its name has no rotation suffix.");
        return;
    }
    AUTO_FREE char *live = rotation_live_name(file->name, rotation);
    bool compressed = file->name[rotation.plain] != '\0';
    bool set_aside = rotation.kind == ROTATION_DATE
                         ? is_past(instance, file, live, compressed, verdict)
                         : is_shifted(file, rotation, live, verdict);
    if (!set_aside || (compressed && !is_whole(file, rotation, verdict))) {
        verdict->depends_on |= SETTLEFS_NAMES_BESIDE;
        return;
    }
    verdict->depends_on = 0;
    verdict->due = file->modified + QUIET_TIME;
    if (file->now < verdict->due) {
        verdict_set(verdict, SETTLEFS_PENDING, "It was modified less than 5s ago.");
        return;
    }
    note_awaited(file, verdict->due);
    closed_judge_quiet(file, verdict);
    if (verdict->state == SETTLEFS_COMPLETED)
        verdict_set(verdict, SETTLEFS_COMPLETED,
                    "It has been rotated, and no process has it open for writing.");
    else
        verdict->due = SETTLEFS_NEVER;
}

const struct settlefs_strategy rotated_strategy =
    SETTLEFS_STRATEGY_FIELDS(.name = "rotated", .configure = configure,
                             .should_complete = should_complete, .release = release);
