#include "files/completion/judge_setup.h"

#include "base/text.h"
#include "files/completion/plugin.h"
#include "files/strategies/builtin.h"
#include "files/strategies/combined.h"

#define FILE_PULSE_PACKAGE "io.streamthoughts.kafka.connect.filepulse.source."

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
    {&rotated_strategy, NULL},
    {&never_strategy, NULL},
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

static int find_strategy(const char *name, const struct config *config,
                         struct settlefs_strategy *strategy, void **library, struct error *error)
{
    const struct settlefs_strategy *builtin = find_builtin(name);
    if (builtin) {
        *strategy = *builtin;
        return 0;
    }
    bool is_path = strchr(name, '/') || text_ends_with(name, ".so");
    AUTO_FREE char *path = plugin_locate(name, config);
    int result = plugin_load(path, strategy, library, error);
    if (result != -ENOENT || is_path)
        return result;
    AUTO_BUFFER struct buffer names = {0};
    for (size_t i = 0; i < COUNT_OF(builtins); i++)
        buffer_printf(&names, "%s, ", builtins[i].strategy->name);
    return FAIL(error, result, "unknown strategy \"%s\"; use %sor a plug-in (there is no %s)", name,
                buffer_text(&names), path);
}

static bool is_combined(const char *name)
{
    return find_builtin(name) == &all_strategy || find_builtin(name) == &any_strategy;
}

/* `host` is lent a flag of this call's own. */
static int set_up_single(struct host_settings host, struct judge **judge)
{
    struct settlefs_strategy strategy;
    void *library = NULL;
    void *data = NULL;
    struct error error;
    bool failed = false;
    host.failed = &failed;
    if (find_strategy(host.name, host.config, &strategy, &library, &error) < 0) {
        settings_complain(host.settings, host.key, &host.report->errors, "%s", error.message);
        return -EINVAL;
    }
    if (strategy.configure && strategy.configure(&host.public, &data) != 0) {
        if (!failed)
            fail(&host.public, NULL, "the plug-in failed to configure, and gave no reason");
        strategy.release = NULL;
    }
    struct judge *made = judge_new(&strategy, library, data);
    if (failed) {
        judge_free(made);
        return -EINVAL;
    }
    if (strategy.should_complete == scheduled_strategy.should_complete)
        judge_set_path_judge(made, scheduled_judge_path);
    *judge = made;
    return 0;
}

static int set_up_combined(struct host_settings host, struct judge **judge)
{
    const struct strings *names = &settings_value(host.settings, KEY_STRATEGIES)->list;
    const char *key = key_table[KEY_STRATEGIES].name;
    struct combined *combined = combined_new();
    struct judge *made = judge_new(find_builtin(host.name), NULL, combined);
    bool failed = false;
    host.failed = &failed;
    host.key = KEY_STRATEGIES;
    if (names->count == 0)
        fail(&host.public, key, "all and any need this list, such as [\"eof\", \"scheduled\"]");
    for (size_t i = 0; i < names->count; i++) {
        struct judge *member = NULL;
        host.name = names->items[i];
        if (is_combined(host.name))
            fail(&host.public, key, "all and any cannot be members of the list");
        else if (set_up_single(host, &member) < 0)
            failed = true;
        if (!member)
            continue;
        judge_note_member(made, member);
        combined_add(combined, member);
    }
    if (failed) {
        judge_free(made);
        return -EINVAL;
    }
    *judge = made;
    return 0;
}

int judge_set_up(const char *name, enum key key, const struct config *config,
                 const struct settings *settings, struct report *report, struct judge **judge)
{
    const struct host_settings host = {
        {get_text, get_number, warn, fail}, config, settings, report, key, name, NULL};
    return is_combined(name) ? set_up_combined(host, judge) : set_up_single(host, judge);
}
