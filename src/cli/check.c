#include "cli/command.h"
#include "cli/table.h"
#include "delivery/rclone.h"
#include "os/log.h"

static json_t *value_json(const struct value *value, enum key key)
{
    if (key_table[key].type != TYPE_LIST && key_table[key].type != TYPE_COMMAND)
        return json_text(value->text);
    json_t *list = json_array();
    for (size_t i = 0; i < value->list.count; i++)
        json_push(list, json_text(value->list.items[i]));
    return list;
}

/* Every key in force at the top level, and for a rule or a sink those that it sets itself. */
static json_t *list_settings(const struct settings *settings, bool top, const char *place,
                             struct table *table)
{
    json_t *object = json_object();
    for (enum key key = 0; key < KEY_COUNT; key++) {
        const struct value *value = top ? settings_value(settings, key) : &settings->values[key];
        if (!value->text)
            continue;
        json_put(object, key_table[key].name, value_json(value, key));
        TABLE_ROW(table, value->origin ? place : "default", key_table[key].name, value->text);
    }
    return object;
}

enum exit_status run_check(struct arguments *arguments)
{
    if (arguments->operand_count > 0)
        replace_string(&arguments->options.config, arguments->operands[0]);
    if (!arguments->options.config && arguments->options.overrides.count == 0) {
        log_error("usage: settlefs check FILE");
        return STATUS_USAGE;
    }
    AUTO_SETUP struct setup setup = {0};
    if (!arguments_load_setup(arguments, &setup, &(int64_t){0}))
        return STATUS_USAGE;
    struct error error;
    if (setup_is_remote(&setup) && rclone_load_libraries(&error) < 0) {
        log_error("%s", error.message);
        return STATUS_USAGE;
    }
    const struct config *config = setup.config;
    struct table table = {.headings = {"SET IN", "KEY", "VALUE"}};
    json_auto_t *all = list_settings(config->top, true, "top level", &table);
    json_put(all, "rules", json_array());
    json_put(all, "sinks", json_object());
    for (size_t i = 0; i < config->rules.count; i++) {
        AUTO_FREE char *place = xasprintf("rules[%zu]", i);
        json_push(json_object_get(all, "rules"),
                  list_settings(config->rules.items[i], false, place, &table));
    }
    for (size_t i = 0; i < config->sinks.count; i++) {
        const struct settings *sink = config->sinks.items[i];
        AUTO_FREE char *place = xasprintf("sinks.%s", sink->name);
        json_put(json_object_get(all, "sinks"), sink->name,
                 list_settings(sink, false, place, &table));
    }
    if (arguments->json) {
        strings_free(&table.cells);
        print_json(json_incref(all));
    }
    table_finish(&table);
    return STATUS_DONE;
}
