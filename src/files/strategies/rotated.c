/* Complete once rotation has set it aside. That is known if it was seen. Else names and times must
 * agree on it, since live logs have numbers and dates in their names too. */
#include "base/duration.h"
#include "base/os/files.h"
#include "base/text.h"
#include "files/completion/rotation.h"
#include "files/strategies/builtin.h"
#include "files/strategies/counted_series.h"
#include "files/strategies/dated_directories.h"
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

static bool began_later(const struct settlefs_file *file, const char *name)
{
    struct series_member other;
    return rotation_may_be_later(name, file->name) &&
           series_member_find(file->directory, name, &other) && !name_is_compressed(name) &&
           other.begun_ns / NS_PER_MS > file->modified - SECOND &&
           other.modified_ns / NS_PER_MS > file->modified;
}

static bool is_followed(const struct settlefs_file *file, const struct strings *latest,
                        bool compressed, struct settlefs_verdict *verdict)
{
    for (size_t i = 0; i < latest->count; i++)
        if ((rotation_is_later(latest->items[i], file->name) ||
             began_later(file, latest->items[i])) &&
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

/* With logrotate's olddir, it is mostly one directory up. */
static bool find_live(const struct settlefs_file *file, const char *live, bool may_be_above,
                      struct series_member *member)
{
    AUTO_FREE char *above = path_join("..", live);
    const bool is_found = series_member_find(file->directory, live, member) ||
                          (may_be_above && strchr(file->path, '/') &&
                           series_member_find(file->directory, above, member));
    member->name = live;
    return is_found;
}

/* Xorg.1.log and gc.log.0 are live. */
static bool is_shifted(const struct settlefs_file *file, struct rotation rotation, const char *live,
                       struct settlefs_verdict *verdict)
{
    const char *name = file->name;
    const bool inner = rotation.end < rotation.plain;
    const bool is_usual =
        rotation_of(name).kind == ROTATION_NUMBER || text_equals(name + rotation.end, ".log");
    const bool doubtful =
        inner || name[rotation.start + 1] == '0' || is_digit(name[rotation.start - 1]);
    struct series_member sibling;
    if (is_usual && (name[rotation.plain] || !doubtful))
        return true;
    /* Whereas worker.1.log is written beside worker.log, a rotated one ends as that begins. */
    if (find_live(file, live, inner, &sibling) && counts_for(sibling.owner, file) &&
        (!inner || sibling.begun_ns / NS_PER_MS >= file->modified - SECOND ||
         counted_series_is_of_copies(file, &sibling)) &&
        (is_usual || file_is_text(file->directory, name))) {
        *((const struct judged_file *)file)->numbering = NUMBER_SHIFTS;
        return true;
    }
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

/* No logger appends to what it has compressed into the directory of a month or a day. */
static bool is_archived(const struct settlefs_file *file, bool compressed)
{
    return path_dated_part(file->path) && file->directory >= 0 &&
           ((compressed && strpbrk(file->name, "0123456789") && strcasestr(file->name, "log")) ||
            dated_directory_is_past(file)) &&
           file_is_text(file->directory, file->name);
}

static bool is_named_so(struct surveys *surveys, const struct settlefs_file *file,
                        struct rotation rotation, struct settlefs_verdict *verdict)
{
    AUTO_FREE char *live = rotation_live_name(file->name, rotation);
    if (rotation.kind == ROTATION_NUMBER)
        return is_shifted(file, rotation, live, verdict);
    if (rotation.kind == ROTATION_DATE)
        return is_past(surveys, file, live, file->name[rotation.plain], verdict) &&
               (!name_is_loosely_dated(file->name) || file_is_text(file->directory, file->name));
    return false;
}

/* winston numbers the files of a day, and the last of them ends with the day. */
static bool is_day_past(struct surveys *surveys, const struct settlefs_file *file,
                        struct rotation rotation, struct settlefs_verdict *verdict)
{
    struct judged_file first = *(const struct judged_file *)file;
    AUTO_FREE char *name = rotation.kind == ROTATION_NUMBER
                               ? rotation_live_name(file->name, rotation)
                               : xstrdup(file->name);
    const struct rotation date = rotation_of(name);
    AUTO_FREE char *live = rotation_live_name(name, date);
    struct settlefs_verdict own = *verdict;
    first.public.name = name;
    AUTO_STRINGS struct strings latest = {0};
    const bool is_over =
        date.kind == ROTATION_DATE && (has_taken_over(file, live, false, &own) ||
                                       (surveys_look(surveys, file, live, &latest) == 0 &&
                                        is_followed(&first.public, &latest, false, &own)));
    verdict->depends_on |= own.depends_on;
    return is_over;
}

/* PostgreSQL's tables are 16384, 16384.1 and so on. */
static bool is_segment(const char *name, struct rotation rotation)
{
    return rotation.kind != ROTATION_DATE && rotation.start > 3 &&
           strspn(name, "0123456789") == rotation.start && !name[rotation.end];
}

/* Why it counts as rotated, to follow "It" and, if that was seen, to precede its log; or NULL, with
 * the verdict set. */
static const char *find_cause(struct surveys *surveys, const struct settlefs_file *file,
                              struct rotation rotation, struct settlefs_verdict *verdict)
{
    const struct judged_file *judged = (const struct judged_file *)file;
    const enum history_kind history = judged->history.kind;
    const bool compressed = file->name[rotation.plain] != '\0';
    if (history == HISTORY_RENAMED || history == HISTORY_COPIED)
        return history == HISTORY_RENAMED ? "was renamed away from" : "is what was truncated off";
    if (history == HISTORY_LIVE || is_segment(file->name, rotation)) {
        verdict_set(verdict, SETTLEFS_PENDING, "Its number is a part of its name.");
        return NULL;
    }
    if (name_is_tai64n(file->name))
        return "has the name of a finished log";
    verdict_set(verdict, SETTLEFS_PENDING,
                "It was not seen to be rotated, and its name has no rotation suffix.");
    const bool is_numbered = rotation.kind == ROTATION_NUMBER || history == HISTORY_COUNTED;
    if (!is_numbered && is_named_so(surveys, file, rotation, verdict))
        return "has been followed by a later file";
    const enum counted place =
        compressed ? COUNTED_NOT : counted_series_place(file, history == HISTORY_COUNTED);
    if (place != COUNTED_NOT && file_is_text(file->directory, file->name)) {
        *judged->numbering = NUMBER_COUNTS_UP;
        if (place == COUNTED_FOLLOWED || is_day_past(surveys, file, rotation, verdict) ||
            is_archived(file, false))
            return "has been followed by a later file";
        verdict->depends_on |= SETTLEFS_WRITES_BESIDE;
        verdict_set(verdict, SETTLEFS_PENDING, "It is the newest of a series that counts upwards.");
        return NULL;
    }
    if (place != COUNTED_NOT) {
        verdict_set(verdict, SETTLEFS_PENDING, "It is no text, and its numbers count upwards.");
        return NULL;
    }
    if (is_numbered && is_named_so(surveys, file, rotation, verdict))
        return "has a rotation suffix";
    if (compressed && history == HISTORY_COUNTED)
        return "has been compressed by its logger";
    return is_archived(file, compressed) ? "lies in the directory of an earlier date" : NULL;
}

static void should_complete(void *instance, const struct settlefs_file *file,
                            struct settlefs_verdict *verdict)
{
    const struct rotation rotation = rotation_suspected(file->name);
    const char *cause = find_cause(instance, file, rotation, verdict);
    if (!cause || (file->name[rotation.plain] && !is_whole(file, rotation, verdict))) {
        /* Nothing beside it can finish most files, and the watcher need not remember those. */
        if (cause || strpbrk(file->path, "0123456789"))
            verdict->depends_on |= SETTLEFS_NAMES_BESIDE;
        return;
    }
    verdict->depends_on = 0;
    verdict->due = file->modified + QUIET_TIME;
    if (file->now < verdict->due) {
        verdict_set(verdict, SETTLEFS_PENDING, "It was modified less than 5s ago.");
        return;
    }
    const struct history *history = &((const struct judged_file *)file)->history;
    const bool is_seen = history->kind == HISTORY_RENAMED || history->kind == HISTORY_COPIED;
    note_awaited(file, verdict->due);
    closed_judge_quiet(file, verdict);
    if (verdict->state == SETTLEFS_COMPLETED)
        verdict_set(verdict, SETTLEFS_COMPLETED,
                    "It %s%s%s, and no process has it open for writing.", cause, is_seen ? " " : "",
                    is_seen ? history->log : "");
    else
        verdict->due = SETTLEFS_NEVER;
}

const struct settlefs_strategy rotated_strategy =
    SETTLEFS_STRATEGY_FIELDS(.name = "rotated", .configure = configure,
                             .should_complete = should_complete, .release = release);
