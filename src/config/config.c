#include "config/config.h"

#include "base/os/files.h"
#include "base/text.h"
#include "config/document.h"

enum { MOST_SECTIONS = 1000, MOST_IGNORED_NAMED = 20 };

struct loader {
    struct config *config;
    struct report *report;
    struct strings ignored;
};

static void refuse_scope(struct loader *loader, enum key key, const char *origin)
{
    unsigned scopes = key_table[key].scopes;
    const char *where = scopes == IN_CONSUMER ? "in one of the consumers"
                        : !(scopes & IN_TOP)  ? "in one of the rules or consumers"
                        : scopes & IN_RULE    ? "at the top level or in one of the rules"
                        : scopes & IN_SINK    ? "at the top level or in one of the sinks"
                                              : "at the top level";
    report_add(&loader->report->errors, "%s: not allowed here; it belongs %s", origin, where);
}

static void set_unknown(struct loader *loader, struct settings *settings, unsigned scope,
                        const char *name, const json_t *json, const char *origin)
{
    bool for_plugin = text_starts_with(name, PLUGIN_KEY_PREFIX) && (scope & (IN_TOP | IN_RULE));
    bool comment = name[0] == '#' || name[0] == '$' || name[0] == '_' || name[0] == '/';
    enum key meant = for_plugin || comment ? KEY_COUNT : key_meant(name);
    AUTO_FREE char *as_namespace = xasprintf("%s.", name);
    if (json_is_object(json) && !for_plugin &&
        (key_in_own_namespace(as_namespace) || text_equals(name, "retention"))) {
        report_add(&loader->report->errors, "%s: keys are flat; write \"%s.KEY\": VALUE", origin,
                   name);
    } else if (meant != KEY_COUNT) {
        report_add(&loader->report->errors, "%s: unknown key; did you mean %s?", origin,
                   key_table[meant].name);
    } else if (scope != IN_TOP && !for_plugin && !comment) {
        report_add(&loader->report->errors, "%s: unknown key; `settlefs --help` lists the keys",
                   origin);
    } else if (text_equals(name, "fs.cleanup.policy.class")) {
        AUTO_FREE char *text = value_text_of(json);
        json_put(settings->extras, name, json_text(text));
        report_add(&loader->report->notices,
                   "%s: this never makes settlefs delete or move a file; for that, set "
                   "retention.keep, retention.max.size or retention.move.to",
                   origin);
    } else if (!comment) {
        AUTO_FREE char *text = value_text_of(json);
        json_put(settings->extras, name, json_text(text));
        if (!for_plugin && loader->ignored.count <= MOST_IGNORED_NAMED)
            strings_add(&loader->ignored,
                        loader->ignored.count < MOST_IGNORED_NAMED ? name : "and more");
    }
}

static bool is_section_key(enum key key)
{
    return key == KEY_RULES || key == KEY_SINKS || key == KEY_CONSUMERS;
}

static void set_parameter(struct loader *loader, struct settings *settings, const char *name,
                          const json_t *json, const char *origin)
{
    AUTO_FREE char *key = xasprintf(PARAMETER_KEY_PREFIX "%s", name);
    AUTO_FREE char *text = value_text_of(json);
    if (json_is_object(json) || json_is_array(json) || json_is_null(json))
        report_add(&loader->report->errors, "%s: %s: expected a string or a number", origin, name);
    else
        json_put(settings->extras, key, json_text(text));
}

/* In a .properties file or after -o, an object is JSON inside a string. */
static json_t *unquote_json(json_t *json)
{
    json_t *parsed = json_is_string(json)
                         ? json_loads(json_string_value(json), JSON_REJECT_DUPLICATES, NULL)
                         : NULL;
    return parsed ? parsed : json_incref(json);
}

static void set_parameters(struct loader *loader, struct settings *settings, json_t *json,
                           const char *origin)
{
    json_auto_t *object = unquote_json(json);
    const char *name = NULL;
    const json_t *value = NULL;
    if (!json_is_object(object))
        report_add(&loader->report->errors, "%s: expected an object, such as {\"ROOT\": \"/data\"}",
                   origin);
    json_object_foreach (object, name, value)
        set_parameter(loader, settings, name, value, origin);
}

static void set_key(struct loader *loader, struct settings *settings, unsigned scope,
                    const char *name, json_t *json, const char *place)
{
    AUTO_FREE char *origin = xasprintf("%s%s", place, name);
    struct error error;
    enum key key = key_find(name);
    if (text_starts_with(name, PARAMETER_KEY_PREFIX) && (key_table[KEY_PARAMETERS].scopes & scope))
        set_parameter(loader, settings, name + strlen(PARAMETER_KEY_PREFIX), json, origin);
    else if (key == KEY_COUNT)
        set_unknown(loader, settings, scope, name, json, origin);
    else if (!(key_table[key].scopes & scope))
        refuse_scope(loader, key, origin);
    else if (is_section_key(key))
        return;
    else if (key == KEY_PARAMETERS)
        set_parameters(loader, settings, json, origin);
    else if (value_parse(&settings->values[key], key, json, &error) < 0)
        report_add(&loader->report->errors, "%s: %s", origin, error.message);
    else
        settings->values[key].origin = xstrdup(origin);
}

static void set_keys(struct loader *loader, struct settings *settings, unsigned scope,
                     json_t *object, const char *place)
{
    const char *name = NULL;
    json_t *json = NULL;
    json_object_foreach (object, name, json)
        set_key(loader, settings, scope, name, json, place);
}

static struct settings *load_section(struct loader *loader, unsigned scope, json_t *object,
                                     const char *place)
{
    struct settings *settings = settings_new(loader->config->top, place);
    if (json_is_object(object))
        set_keys(loader, settings, scope, object, place);
    else
        report_add(&loader->report->errors, "%sexpected an object of keys", place);
    return settings;
}

static void load_rules(struct loader *loader, json_t *rules, const char *place)
{
    if (!json_is_array(rules) || json_array_size(rules) > MOST_SECTIONS) {
        report_add(&loader->report->errors,
                   "%srules: expected a list of up to %d, such as [{\"match\": \"*.log\", ...}]",
                   place, MOST_SECTIONS);
        return;
    }
    for (size_t i = 0; i < json_array_size(rules); i++) {
        AUTO_FREE char *rule_place = xasprintf("%srules[%zu]: ", place, i);
        struct settings *rule = load_section(loader, IN_RULE, json_array_get(rules, i), rule_place);
        if (!json_object_get(json_array_get(rules, i), key_table[KEY_MATCH].name))
            settings_complain(rule, KEY_MATCH, &loader->report->errors,
                              "missing; give a glob such as \"nginx/*.log\"");
        ARRAY_PUSH(&loader->config->rules, rule);
    }
}

struct section_kind {
    const char *key, *example;
    enum key_scope scope;
    unsigned most;
};

static void load_named(struct loader *loader, struct section_kind kind, json_t *object,
                       const char *place, struct sections *sections)
{
    if (!json_is_object(object) || json_object_size(object) > kind.most) {
        report_add(&loader->report->errors,
                   "%s%s: expected an object of up to %u, such as {\"%s\": {...}}", place, kind.key,
                   kind.most, kind.example);
        return;
    }
    const char *name = NULL;
    json_t *keys = NULL;
    json_object_foreach (object, name, keys) {
        AUTO_FREE char *own_place = xasprintf("%s%s.%s: ", place, kind.key, name);
        struct settings *section = load_section(loader, kind.scope, keys, own_place);
        section->name = xstrdup(name);
        if (kind.scope == IN_SINK && !is_plain_name(name))
            report_add(&loader->report->errors,
                       "%sa sink is named like a directory: no slash, and 255 bytes at most",
                       own_place);
        ARRAY_PUSH(sections, section);
    }
}

static json_t *section_json(json_t *from_file, json_t *from_options, const char *key)
{
    return unquote_json(
        json_object_get(json_object_get(from_options, key) ? from_options : from_file, key));
}

static json_t *overrides_object(const struct strings *overrides, struct report *report)
{
    json_t *object = json_object();
    for (size_t i = 0; overrides && i < overrides->count; i++) {
        const char *setting = overrides->items[i];
        size_t length = strcspn(setting, "=");
        AUTO_FREE char *name = xmemdup(setting, length);
        json_t *value = setting[length] ? json_string(setting + length + 1) : NULL;
        if (value)
            json_put(object, name, value);
        else
            report_add(&report->errors, "-o %s: expected KEY=VALUE, in UTF-8", name);
    }
    return object;
}

bool config_ships_or_takes(const struct config *config)
{
    bool found = config->consumers.count > 0 ||
                 settings_number(config->top, KEY_RETAINED_SIZE) > 0 ||
                 settings_number(config->top, KEY_KEEP) > 0;
    for (size_t i = 0; i < config->rules.count; i++)
        found |= settings_number(config->rules.items[i], KEY_KEEP) > 0;
    return found;
}

/* Under eof, whoever reads a live log would have it shipped or deleted. A connector file means
 * what it means to the connector. */
static void set_default_strategy(struct config *config, struct report *report)
{
    bool acts = config_ships_or_takes(config);
    bool is_connector = document_is_connector(config->document);
    config->defaults->values[KEY_STRATEGY].text =
        xstrdup(acts && !is_connector ? "rotated" : "eof");
    if (acts && is_connector && !config->top->values[KEY_STRATEGY].text)
        settings_complain(
            config->top, KEY_STRATEGY, &report->warnings,
            "in a connector file this is eof unless set, so a live log is shipped or "
            "deleted once it has been read; set it to rotated, or to eof if that is meant");
}

struct config *config_in(const char *folder, const char *path, json_t *document,
                         const struct strings *overrides, struct report *report)
{
    struct config *config = NEW(struct config);
    struct loader loader = {.config = config, .report = report};
    AUTO_FREE char *place = path ? xasprintf("%s: ", path) : xstrdup("");
    config->folder = xstrdup(folder);
    config->document = json_incref(document);
    config->defaults = settings_new_defaults();
    config->top = settings_new(config->defaults, place);

    json_t *keys = document_keys(document);
    json_auto_t *options = overrides_object(overrides, report);
    json_auto_t *rules = section_json(keys, options, "rules");
    json_auto_t *sinks = section_json(keys, options, "sinks");
    json_auto_t *consumers = section_json(keys, options, "consumers");
    set_keys(&loader, config->top, IN_TOP, keys, place);
    set_keys(&loader, config->top, IN_TOP, options, "-o ");
    if (rules)
        load_rules(&loader, rules, place);
    if (sinks)
        load_named(&loader, (struct section_kind){"sinks", "web", IN_SINK, MOST_SECTIONS}, sinks,
                   place, &config->sinks);
    if (consumers)
        load_named(&loader,
                   (struct section_kind){"consumers", "archive", IN_CONSUMER, MOST_CONSUMERS},
                   consumers, place, &config->consumers);
    set_default_strategy(config, report);
    if (loader.ignored.count > 0) {
        AUTO_FREE char *names = strings_join(&loader.ignored, ", ");
        report_add(&report->notices, "%signoring keys of other programs: %s", place, names);
    }
    strings_free(&loader.ignored);
    return config;
}

struct config *config_from(const char *path, json_t *document, const struct strings *overrides,
                           struct report *report)
{
    AUTO_FREE char *folder = path_directory(path ? path : "");
    AUTO_FREE char *resolved = NULL;
    return config_in(path_resolve(folder, &resolved) < 0 ? folder : resolved, path, document,
                     overrides, report);
}

struct config *config_load(const char *path, const struct strings *overrides, struct report *report)
{
    json_auto_t *document = path ? document_read(path, report) : NULL;
    return config_from(path, document, overrides, report);
}

static void free_sections(struct sections *sections)
{
    for (size_t i = 0; i < sections->count; i++)
        settings_free(sections->items[i]);
    free(sections->items);
}

void config_free(struct config *config)
{
    if (!config)
        return;
    free_sections(&config->rules);
    free_sections(&config->sinks);
    free_sections(&config->consumers);
    settings_free(config->top);
    settings_free(config->defaults);
    json_decref(config->document);
    free(config->folder);
    free(config);
}

char *config_path(const struct config *config, const char *path)
{
    return path_join(path[0] == '/' ? "" : config->folder, path);
}
