#include "files/completion/completion.h"

#include "files/completion/judge.h"
#include <stdatomic.h>
#include <unistd.h>

#include "base/os/rights.h"
#include "base/os/thread.h"
#include "base/records/stamp.h"

struct completion {
    struct catalog *catalog;
    struct clock *clock;
    struct bus *bus;
    struct mutex lock; /* for `rules` */
    struct rules *rules;
    _Atomic uint64_t listings;
    struct crash_guard guard;
};

struct completion *completion_new(struct rules *rules, struct catalog *catalog, struct clock *clock,
                                  struct bus *bus, struct in_flight *in_flight)
{
    struct completion *completion = NEW(struct completion);
    *completion =
        (struct completion){.catalog = catalog, .clock = clock, .bus = bus, .rules = rules};
    mutex_init(&completion->lock, LOCK_RULES);
    crash_guard_init(&completion->guard, in_flight, catalog_shared_store(catalog));
    return completion;
}

void completion_free(struct completion *completion)
{
    if (!completion)
        return;
    rules_release(completion->rules);
    free(completion);
}

void completion_pardon(struct completion *completion)
{
    crash_guard_reset(&completion->guard);
}

void completion_set_rules(struct completion *completion, struct rules *rules)
{
    mutex_lock(&completion->lock);
    struct rules *old = completion->rules;
    completion->rules = rules;
    mutex_unlock(&completion->lock);
    rules_release(old);
    completion_pardon(completion);
}

struct rules *completion_rules(struct completion *completion)
{
    GUARD(&completion->lock);
    return rules_hold(completion->rules);
}

struct catalog *completion_catalog(struct completion *completion)
{
    return completion->catalog;
}

uint64_t completion_new_listing(struct completion *completion)
{
    return ++completion->listings;
}

static void ask(struct completion *completion, struct question *question,
                struct judgement *judgement)
{
    question->progress =
        catalog_look_listed(completion->catalog, question->file, question->listing);
    question->history = rotations_look(catalog_rotations(completion->catalog), question->file);
    AUTO_FREE char *log = question->history.log;
    question->now = clock_now(completion->clock);
    struct rules *rules = completion_rules(completion);
    const struct file_status *status = &question->file->status;
    int64_t retry_in = NEVER;
    question->crashes = crash_guard_bars(&completion->guard, status, &retry_in);
    struct crash_mark mark;
    struct in_flight_file *judged = crash_guard_enter(&completion->guard, status, &mark);
    rules_judge(rules, question, judgement);
    crash_guard_leave(judged, &mark);
    if (judgement->crashed && retry_in != NEVER)
        judgement->verdict.due = question->now + retry_in;
    rules_release(rules);
}

void completion_judge(struct completion *completion, const struct source_file *file,
                      uint64_t listing, struct judgement *judgement)
{
    ask(completion, &(struct question){.file = file, .listing = listing}, judgement);
}

bool completion_should_read(struct completion *completion, const struct source_file *file)
{
    struct judgement judgement;
    ask(completion, &(struct question){.file = file, .wants_should_read = true}, &judgement);
    return judgement.should_read;
}

/* logrotate's olddir is mostly just below the log, which then has no rotated files beside it. No
 * one else's file counts as rotated from it. */
static char *lift_out_of_olddir(const struct source_file *file, char *log)
{
    AUTO_FREE char *above = log_path_above(file->path);
    AUTO_FREE char *name = xasprintf("../%s", path_name(log));
    AUTO_FREE char *own_first = xasprintf("%s.1", name);
    const uid_t owner = file->status.stat.st_uid;
    struct stat live;
    if (!above || file->directory < 0 ||
        faccessat(file->directory, path_name(log), F_OK, AT_SYMLINK_NOFOLLOW) == 0 ||
        faccessat(file->directory, own_first, F_OK, AT_SYMLINK_NOFOLLOW) == 0 ||
        fstatat(file->directory, name, &live, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(live.st_mode) ||
        (owner != live.st_uid && !rights_is_trusted(owner)))
        return log;
    free(log);
    return xstrdup(above);
}

char *completion_log_of(struct completion *completion, const struct source_file *file,
                        const struct judgement *judgement)
{
    AUTO_BUFFER struct buffer bytes = {0};
    AUTO_CLOSE int own = file->fd >= 0 || file->directory < 0
                             ? -1
                             : open_beneath(file->directory, path_name(file->path), O_PATH);
    struct stamp stamp;
    if (stamp_read(MAX(own, file->fd), &bytes, &stamp))
        return xstrdup(stamp.log);
    const struct history history = rotations_look(catalog_rotations(completion->catalog), file);
    if (history.log)
        return history.log;
    const struct rotation rotation = rotation_of(path_name(file->path));
    const bool is_own =
        judgement->numbering == NUMBER_BY_NAME && !path_dated_part(file->path) &&
        !name_is_tai64n(path_name(file->path)) &&
        (rotation.kind == ROTATION_NONE ||
         (rotation.kind == ROTATION_NUMBER && path_name(file->path)[rotation.start] == '-'));
    return is_own
               ? xmemdup(file->path, (size_t)(path_name(file->path) - file->path) + rotation.plain)
               : lift_out_of_olddir(file, log_path(file->path));
}

bool completion_goes_by_rotation(struct completion *completion, const char *path)
{
    struct rules *rules = completion_rules(completion);
    bool does = judge_goes_by_rotation(rules_find(rules, path)->strategy);
    rules_release(rules);
    return does;
}

bool completion_goes_by_reads(struct completion *completion, const char *path)
{
    struct rules *rules = completion_rules(completion);
    const struct rule *rule = rules_find(rules, path);
    bool does = rule->readers.count > 0 || judge_may_go_by_reads(rule->strategy);
    rules_release(rules);
    return does;
}

bool completion_counts_reader(struct completion *completion, const char *path, uid_t reader)
{
    struct rules *rules = completion_rules(completion);
    bool counts = rule_counts_reader(rules_find(rules, path), reader);
    rules_release(rules);
    return counts;
}

bool completion_note_read(struct completion *completion, const struct source_file *file,
                          int64_t from, const char *bytes, int64_t size)
{
    return catalog_note_read(completion->catalog, file, from, bytes, size,
                             clock_now(completion->clock));
}

void completion_note_change(struct completion *completion, const char *path)
{
    bus_publish(completion->bus, &(struct event){.kind = EVENT_CHANGED, .path = path});
}

struct prefilter prefilter_begin(struct completion *completion, int directory, uint64_t listing)
{
    struct rules *rules = completion_rules(completion);
    if (rules_know_paths(rules) && !completion->guard.any &&
        catalog_can_prefilter(directory, listing))
        return (struct prefilter){completion, rules, directory, clock_now(completion->clock)};
    rules_release(rules);
    return (struct prefilter){0};
}

enum hint prefilter_judge(const struct prefilter *prefilter, const char *path, uint64_t inode)
{
    if (!prefilter->rules || catalog_may_overrule(prefilter->completion->catalog, path, inode))
        return HINT_NONE;
    return rules_judge_path(prefilter->rules, prefilter->directory, path, prefilter->now);
}

void prefilter_end(struct prefilter *prefilter)
{
    rules_release(prefilter->rules);
}
