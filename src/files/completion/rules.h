/* Which strategy judges which path. Never changes once built, so any thread may use it. */
#pragma once

#include <settlefs/strategy.h>
#include <sys/types.h>

#include "config/config.h"
#include "files/catalog/catalog.h"
#include "files/strategies/builtin.h"

struct rule {
    struct strings match; /* empty for the top level */
    struct judge *strategy;
    bool judges_output; /* it names a strategy of its own, which then judges the sink's files too */
    struct listing_filters *filters;
    ARRAY(uid_t) readers;   /* none: everyone's reads count */
    struct strings command; /* on.completed, its program's path absolute */
    int64_t command_timeout;
};

struct judgement {
    struct settlefs_verdict verdict;
    struct progress progress;
    int64_t now;
    int64_t awaited; /* from then on, it is not time that holds the file back; or NEVER */
    char strategy[64];
    char marker[NAME_MAX + 1]; /* the file beside it that says it is finished; or empty */
    bool should_read;          /* only if asked for */
    enum numbering numbering;
    bool has_command, goes_by_rotation;
    bool crashed; /* INVALID, because judging this file has crashed two servers */
};

/* Whether on.completed has yet to succeed for the file as it is now. */
static inline bool judgement_owes_command(const struct judgement *judgement,
                                          const struct source_file *file)
{
    return judgement->verdict.state == SETTLEFS_COMPLETED && judgement->has_command &&
           judgement->progress.handled != source_file_version(&file->status);
}

struct question {
    const struct source_file *file;
    struct progress progress;
    struct history history;
    int64_t now;
    uint64_t listing;
    bool wants_should_read;
    bool crashes; /* the strategy must not see it */
};

struct rules;

/* Usable only if nothing was reported as an error. Starts with one reference. */
NEVER_NULL struct rules *rules_new(const struct config *config, struct report *report);
/* Before they are used: nothing completes at or below this name in the source's root, since its
 * path in the mount leads elsewhere. */
void rules_hide(struct rules *rules, const char *name);
struct rules *rules_hold(struct rules *rules);
void rules_release(struct rules *rules);

NEVER_NULL const struct rule *rules_find(const struct rules *rules, const char *path);
bool rules_go_by_rotation(const struct rules *rules);
bool rules_have_command(const struct rules *rules);
bool rule_counts_reader(const struct rule *rule, uid_t reader);
void rules_judge(const struct rules *rules, const struct question *question,
                 struct judgement *judgement);
/* Whether rules_judge_path can ever give a hint. */
bool rules_know_paths(const struct rules *rules);
/* For a file with no override, that the sink has not published. */
enum hint rules_judge_path(const struct rules *rules, int directory, const char *path, int64_t now);

const char *state_name(enum settlefs_state state);
