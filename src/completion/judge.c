#include "completion/judge.h"

#include "completion/plugin.h"
#include "completion/strategies/builtin.h"
#include "util/text.h"

#define FILE_PULSE_PACKAGE "io.streamthoughts.kafka.connect.filepulse.source."
#define FURTHEST_DUE INT64_C(253402300799000) /* the end of the year 9999 */

struct judge {
    struct settlefs_strategy strategy;
    void *library; /* NULL if built in */
    void *data;
};

struct host_settings {
    struct settlefs_settings public;
    const struct config *config;
    const struct settings *settings;
    struct report *report;
    enum key key;
    const char *name;
    bool *failed;
};

static const struct {
    const struct settlefs_strategy *strategy;
    const char *class_name;
} builtins[] = {
    {&eof_strategy, "EofCompletionStrategy"},
    {&scheduled_strategy, "ScheduledCompletionStrategy"},
    {&daily_strategy, "DailyCompletionStrategy"},
    {&published_strategy, NULL},
    {&idle_strategy, NULL},
    {&closed_strategy, NULL},
    {&marker_strategy, NULL},
    {&superseded_strategy, NULL},
    {&all_strategy, NULL},
    {&any_strategy, NULL},
};

static const struct host_settings *host_of(const struct settlefs_settings *settings)
{
    return (const struct host_settings *)settings;
}

static const char *get_text(const struct settlefs_settings *settings, const char *key)
{
    return settings_lookup(host_of(settings)->settings, key);
}

static int64_t get_number(const struct settlefs_settings *settings, const char *key)
{
    return key_find(key) == KEY_COUNT ? 0
                                      : settings_number(host_of(settings)->settings, key_find(key));
}

static void tell(const struct host_settings *host, struct strings *lines, const char *key,
                 const char *message)
{
    if (!key)
        settings_complain(host->settings, host->key, lines, "%s: %s", host->name, message);
    else if (key_find(key) != KEY_COUNT)
        settings_complain(host->settings, key_find(key), lines, "%s", message);
    else
        report_add(lines, "%s%s: %s", host->settings->place, key, message);
}

static void warn(const struct settlefs_settings *settings, const char *key, const char *message)
{
    tell(host_of(settings), &host_of(settings)->report->warnings, key, message);
}

static int fail(const struct settlefs_settings *settings, const char *key, const char *message)
{
    tell(host_of(settings), &host_of(settings)->report->errors, key, message);
    *host_of(settings)->failed = true;
    return -1;
}

static const struct settlefs_strategy *find_builtin(const char *name)
{
    const char *class_name =
        name + (text_starts_with(name, FILE_PULSE_PACKAGE) ? strlen(FILE_PULSE_PACKAGE) : 0);
    for (size_t i = 0; i < COUNT_OF(builtins); i++)
        if (text_equals_any_case(name, builtins[i].strategy->name) ||
            (builtins[i].class_name && text_equals_any_case(class_name, builtins[i].class_name)))
            return builtins[i].strategy;
    return NULL;
}

static int find_strategy(struct judge *judge, const char *name, const struct config *config,
                         struct error *error)
{
    const struct settlefs_strategy *builtin = find_builtin(name);
    if (builtin) {
        judge->strategy = *builtin;
        return 0;
    }
    bool is_path = strchr(name, '/') || text_ends_with(name, ".so");
    AUTO_FREE char *path = plugin_locate(name, config);
    int result = plugin_load(path, &judge->strategy, &judge->library, error);
    if (result != -ENOENT || is_path)
        return result;
    AUTO_BUFFER struct buffer names = {0};
    for (size_t i = 0; i < COUNT_OF(builtins); i++)
        buffer_printf(&names, "%s, ", builtins[i].strategy->name);
    return FAIL(error, result, "unknown strategy \"%s\"; use %sor a plug-in (there is no %s)", name,
                buffer_text(&names), path);
}

struct judge *judge_new(const char *name, enum key key, const struct config *config,
                        const struct settings *settings, struct report *report)
{
    bool failed = false;
    const struct host_settings host = {
        {get_text, get_number, warn, fail}, config, settings, report, key, name, &failed};
    struct judge *judge = NEW(struct judge);
    struct error error;
    if (find_strategy(judge, name, config, &error) < 0) {
        settings_complain(settings, key, &report->errors, "%s", error.message);
        free(judge);
        return NULL;
    }
    if (judge->strategy.configure && judge->strategy.configure(&host.public, &judge->data) != 0) {
        if (!failed)
            fail(&host.public, NULL, "the plug-in failed to configure, and gave no reason");
        judge->strategy.release = NULL;
    }
    if (!failed)
        return judge;
    judge_free(judge);
    return NULL;
}

size_t judge_member_count(const struct settlefs_settings *parent)
{
    return settings_value(host_of(parent)->settings, KEY_STRATEGIES)->list.count;
}

struct judge *judge_new_member(const struct settlefs_settings *parent, size_t index)
{
    const struct host_settings *host = host_of(parent);
    const char *name = settings_value(host->settings, KEY_STRATEGIES)->list.items[index];
    struct judge *member = NULL;
    if (find_builtin(name) == &all_strategy || find_builtin(name) == &any_strategy)
        fail(parent, key_table[KEY_STRATEGIES].name, "all and any cannot be members of the list");
    else
        member = judge_new(name, KEY_STRATEGIES, host->config, host->settings, host->report);
    *host->failed |= !member;
    return member;
}

void judge_free(struct judge *judge)
{
    if (!judge)
        return;
    if (judge->strategy.release)
        judge->strategy.release(judge->data);
    plugin_unload(judge->library);
    free(judge);
}

const char *judge_name(const struct judge *judge)
{
    return judge->strategy.name;
}

void judge_ask(const struct judge *judge, const struct settlefs_file *file,
               struct settlefs_verdict *verdict)
{
    *verdict = (struct settlefs_verdict){.state = SETTLEFS_PENDING, .due = SETTLEFS_NEVER};
    judge->strategy.should_complete(judge->data, file, verdict);
    verdict->reason[sizeof verdict->reason - 1] = '\0';
    if ((unsigned)verdict->state > SETTLEFS_INVALID)
        verdict_set(verdict, SETTLEFS_INVALID, "The strategy gave an unknown state.");
    else if (!verdict->reason[0])
        verdict_set(verdict, verdict->state, "The strategy gave no reason.");
    if (verdict->due < -FURTHEST_DUE || verdict->due > FURTHEST_DUE)
        verdict->due = SETTLEFS_NEVER;
    verdict->lasting &= verdict->state == SETTLEFS_COMPLETED;
}

bool judge_should_read(const struct judge *judge, const struct settlefs_file *file, bool usual)
{
    return judge->strategy.should_attempt_read
               ? judge->strategy.should_attempt_read(judge->data, file)
               : usual;
}
