#include "files/completion/rules.h"

#include <stdatomic.h>

#include "base/glob.h"
#include "base/text.h"
#include "base/time/calendar.h"
#include "base/time/clock.h"
#include "base/time/timespec.h"
#include "config/lookup.h"
#include "files/completion/judge_setup.h"
#include "files/completion/listing_filters.h"
#include "files/strategies/builtin.h"

struct rules {
    atomic_uint references;
    ARRAY(struct rule) list; /* the top level is last */
    struct judge *published;
    struct strings hidden;
};

struct host_file {
    struct judged_file judged;
    const struct source_file *source;
    const struct rules *rules;
    const struct rule *rule;
};

static void load_readers(struct rule *rule, const struct config *config,
                         const struct settings *settings, struct report *report)
{
    const struct strings *names = &settings_value(settings, KEY_READER_USERS)->list;
    for (size_t i = 0; i < names->count; i++)
        ARRAY_PUSH(&rule->readers,
                   config_user(config, settings, KEY_READER_USERS, names->items[i], report));
}

static void add_rule(struct rules *rules, const struct config *config,
                     const struct settings *settings, struct report *report)
{
    struct rule rule = {0};
    /* A failure is in the report, and the rest of the rule is still checked. */
    (void)judge_set_up(settings_value(settings, KEY_STRATEGY)->text, KEY_STRATEGY, config, settings,
                       report, &rule.strategy);
    rule.match = strings_copy(&settings->values[KEY_MATCH].list);
    rule.judges_output = rule.match.count > 0 && settings->values[KEY_STRATEGY].text;
    rule.filters = listing_filters_new(config, settings, report);
    load_readers(&rule, config, settings, report);
    rule.command = config_command(config, settings, KEY_ON_COMPLETED, report);
    rule.command_timeout = settings_number(settings, KEY_ON_COMPLETED_TIMEOUT);
    ARRAY_PUSH(&rules->list, rule);
}

/* Schedule keys with the strategy left at its default are a slip: the wrong files would complete.
 */
static void warn_of_unused_keys(const struct config *config, struct report *report)
{
    if (config->top->values[KEY_STRATEGY].text || config->rules.count > 0)
        return;
    for (enum key key = KEY_STRATEGIES; key <= KEY_SERIES_PATTERN; key++)
        if (config->top->values[key].text)
            settings_complain(config->top, key, &report->warnings,
                              "this has no effect, because %s is not set and so is %s",
                              key_table[KEY_STRATEGY].name,
                              settings_text(config->top, KEY_STRATEGY));
}

struct rules *rules_new(const struct config *config, struct report *report)
{
    struct rules *rules = NEW(struct rules);
    rules->references = 1;
    for (size_t i = 0; i < config->rules.count; i++)
        add_rule(rules, config, config->rules.items[i], report);
    add_rule(rules, config, config->top, report);
    (void)judge_set_up("published", KEY_STRATEGY, config, config->top, report, &rules->published);
    warn_of_unused_keys(config, report);
    return rules;
}

void rules_hide(struct rules *rules, const char *name)
{
    strings_intern(&rules->hidden, name);
}

static bool is_hidden(const struct rules *rules, const char *path)
{
    for (size_t i = 0; i < rules->hidden.count; i++)
        if (path_below(rules->hidden.items[i], path))
            return true;
    return false;
}

struct rules *rules_hold(struct rules *rules)
{
    rules->references++;
    return rules;
}

void rules_release(struct rules *rules)
{
    if (!rules || --rules->references > 0)
        return;
    for (size_t i = 0; i < rules->list.count; i++) {
        struct rule *rule = &rules->list.items[i];
        judge_free(rule->strategy);
        listing_filters_free(rule->filters);
        strings_free(&rule->command);
        free(rule->readers.items);
        strings_free(&rule->match);
    }
    judge_free(rules->published);
    strings_free(&rules->hidden);
    free(rules->list.items);
    free(rules);
}

const struct rule *rules_find(const struct rules *rules, const char *path)
{
    const struct rule *rule = rules->list.items;
    while (!globs_match(&rule->match, path))
        rule++;
    return rule;
}

bool rules_go_by_rotation(const struct rules *rules)
{
    for (size_t i = 0; i < rules->list.count; i++)
        if (judge_goes_by_rotation(rules->list.items[i].strategy))
            return true;
    return false;
}

bool rules_have_command(const struct rules *rules)
{
    for (size_t i = 0; i < rules->list.count; i++)
        if (rules->list.items[i].command.count > 0)
            return true;
    return false;
}

bool rule_counts_reader(const struct rule *rule, uid_t reader)
{
    for (size_t i = 0; i < rule->readers.count; i++)
        if (rule->readers.items[i] == reader)
            return true;
    return rule->readers.count == 0;
}

static int open_file(const struct settlefs_file *file)
{
    return source_file_open(((const struct host_file *)file)->source);
}

static bool same_rule(const struct settlefs_file *file, const char *name)
{
    const struct host_file *host = (const struct host_file *)file;
    AUTO_FREE char *directory = path_directory(file->path);
    AUTO_FREE char *path = path_join(directory, name);
    return rules_find(host->rules, path) == host->rule &&
           listing_filters_accept_name(host->rule->filters, name);
}

/* A time in the future counts as when it was set, or the file would never be quiet. */
static int64_t modified_by(const struct stat *status, int64_t now)
{
    const int64_t modified = timespec_ms(status->st_mtim);
    const int64_t changed = timespec_ms(status->st_ctim);
    return modified > now && changed > 0 && changed <= now ? changed : modified;
}

static struct host_file describe(const struct rules *rules, const struct question *question)
{
    const struct source_file *file = question->file;
    return (struct host_file){
        .judged.public =
            {
                .path = file->path,
                .name = path_name(file->path),
                .directory = file->directory,
                .size = file->status.stat.st_size,
                .modified = modified_by(&file->status.stat, question->now),
                .now = question->now,
                .offset = question->progress.offset,
                .last_read = question->progress.read_at,
                .read_to_end = question->progress.read_to_end,
                .published = question->progress.published,
                .listing = question->listing,
                .open = open_file,
                .same_rule = same_rule,
            },
        .judged.owner = file->status.stat.st_uid,
        .judged.history = question->history,
        .source = file,
        .rules = rules,
        .rule = rules_find(rules, file->path),
    };
}

void rules_judge(const struct rules *rules, const struct question *question,
                 struct judgement *judgement)
{
    struct host_file host = describe(rules, question);
    const struct settlefs_file *file = &host.judged.public;
    const struct progress *progress = &question->progress;
    struct settlefs_verdict *verdict = &judgement->verdict;
    bool temporary = is_temporary(file->name);
    bool overridden = !temporary && progress->override != OVERRIDE_NONE;
    bool is_output = !host.rule->judges_output && (temporary || file->published);
    const struct judge *strategy = is_output ? rules->published : host.rule->strategy;

    *verdict = (struct settlefs_verdict){.due = SETTLEFS_NEVER};
    judgement->awaited = SETTLEFS_NEVER;
    host.judged.awaited = &judgement->awaited;
    judgement->numbering = !question->history.log                      ? NUMBER_BY_NAME
                           : question->history.kind == HISTORY_COUNTED ? NUMBER_COUNTS_UP
                                                                       : NUMBER_SHIFTS;
    judgement->goes_by_rotation = !is_output && !temporary && judge_goes_by_rotation(strategy);
    host.judged.numbering = &judgement->numbering;
    host.judged.marker = judgement->marker;
    judgement->marker[0] = '\0';
    if (temporary)
        verdict_set(verdict, SETTLEFS_PENDING,
                    "It has a temporary name, so it is still being written.");
    else if (is_hidden(rules, file->path))
        verdict_set(verdict, SETTLEFS_INVALID, "One of the mount's own directories hides it.");
    else if (overridden)
        verdict_set(verdict,
                    progress->override == OVERRIDE_COMPLETED ? SETTLEFS_COMPLETED
                                                             : SETTLEFS_PENDING,
                    "user.completion.override says so.");
    else if (question->crashes)
        verdict_set(verdict, SETTLEFS_INVALID,
                    "Judging it has crashed the server twice. It is judged again once it changes, "
                    "or after a reload.");
    else
        judge_ask(strategy, file, verdict);
    judgement->crashed = question->crashes && !temporary && !overridden;
    bool listed = temporary || overridden || is_output || question->crashes ||
                  listing_filters_apply(host.rule->filters, file, verdict);

    if (verdict->due != SETTLEFS_NEVER || !listed)
        judgement->awaited = verdict->due;
    const char *name = overridden ? "override" : judge_name(strategy);
    size_t length = strnlen(name, sizeof judgement->strategy - 1);
    *(char *)mempcpy(judgement->strategy, name, length) = '\0';
    judgement->progress = *progress;
    judgement->now = file->now;
    judgement->has_command = host.rule->command.count > 0;
    bool usual =
        file->offset < file->size || progress->modified_since_read || verdict->due <= file->now;
    judgement->should_read = question->wants_should_read && listed && !question->crashes &&
                             judge_should_read(strategy, file, usual);
}

bool rules_know_paths(const struct rules *rules)
{
    for (size_t i = 0; i < rules->list.count; i++)
        if (judge_knows_paths(rules->list.items[i].strategy))
            return true;
    return false;
}

enum hint rules_judge_path(const struct rules *rules, int directory, const char *path, int64_t now)
{
    const char *name = path_name(path);
    if (is_temporary(name))
        return HINT_NOT_COMPLETED;
    const struct rule *rule = rules_find(rules, path);
    enum hint hint = judge_path(rule->strategy, path, now);
    if (hint != HINT_COMPLETED || !rule->filters)
        return hint;
    return listing_filters_judge_path(
        rule->filters, &(struct settlefs_file){.path = path, .name = name, .directory = directory});
}

const char *state_name(enum settlefs_state state)
{
    return state == SETTLEFS_COMPLETED ? "COMPLETED"
           : state == SETTLEFS_PENDING ? "PENDING"
                                       : "INVALID";
}
