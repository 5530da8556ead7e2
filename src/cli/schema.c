#include <stdio.h>

#include "base/text.h"
#include "cli/command.h"

/* JSON Schema has no flag for letter case. */
static json_t *any_case_pattern(const char *const *choices)
{
    AUTO_BUFFER struct buffer pattern = {0};
    for (size_t i = 0; choices[i]; i++) {
        buffer_add_text(&pattern, i == 0 ? "^(" : "|");
        for (const char *c = choices[i]; *c; c++) {
            if (is_letter(*c))
                buffer_printf(&pattern, "[%c%c]", *c & ~0x20, *c | 0x20);
            else
                buffer_add_byte(&pattern, *c);
        }
    }
    buffer_add_text(&pattern, ")$");
    return json_text(buffer_text(&pattern));
}

static json_t *choice_schema(const char *const *choices)
{
    json_t *names = json_array();
    for (size_t i = 0; choices[i]; i++)
        json_push(names, json_text(choices[i]));
    json_t *type = text_equals(choices[0], "false") ? json_pack("[ss]", "string", "boolean")
                                                    : json_text("string");
    return json_pack("{so so so}", "type", type, "examples", names, "pattern",
                     any_case_pattern(choices));
}

static json_t *type_schema(const struct key_info *key)
{
    switch (key->type) {
    case TYPE_CHOICE:
        return choice_schema(key->choices);
    case TYPE_LIST:
    case TYPE_COMMAND:
    case TYPE_GLOBS:
        return json_pack("{s[ss] s{s[ss]}}", "type", "array", "string", "items", "type", "string",
                         "number");
    case TYPE_COUNT:
    case TYPE_DURATION:
    case TYPE_SIZE:
        return json_pack("{s[ss] sI}", "type", "number", "string", "minimum",
                         (json_int_t)key->lowest);
    case TYPE_PARAMETERS:
        return json_pack("{s[ss] s{s[sss]}}", "type", "object", "string", "additionalProperties",
                         "type", "string", "number", "boolean");
    case TYPE_RULES:
        return json_pack("{s[ss] s{ss}}", "type", "array", "string", "items", "$ref",
                         "#/definitions/rule");
    case TYPE_SINKS:
    case TYPE_CONSUMERS:
        return json_pack("{s[ss] s{ss}}", "type", "object", "string", "additionalProperties",
                         "$ref",
                         key->type == TYPE_SINKS ? "#/definitions/sink" : "#/definitions/consumer");
    default:
        return json_pack("{ss}", "type", "string");
    }
}

static json_t *key_schema(const struct key_info *key)
{
    json_t *schema = type_schema(key);
    json_put(schema, "description", json_text(key->help));
    if (key->fallback)
        json_put(schema, "default", json_text(key->fallback));
    if (key->highest)
        json_put(schema, "maximum", json_integer(key->highest));
    return schema;
}

/* At the top level, keys of other programs are let through. */
static json_t *scope_schema(unsigned scope)
{
    json_t *properties = json_object();
    for (const struct key_info *key = key_table; key < key_table + KEY_COUNT; key++) {
        AUTO_FREE char *reference = xasprintf("#/definitions/keys/properties/%s", key->name);
        if (key->scopes & scope)
            json_put(properties, key->name, json_pack("{ss}", "$ref", reference));
    }
    const char *others = scope == IN_TOP    ? "^(completion\\.plugin\\.|(?!completion\\.|sink\\.))"
                         : scope == IN_RULE ? "^(completion\\.plugin\\.|[#$_/])"
                         : scope == IN_SINK ? "^(parameters\\.|[#$_/])"
                                            : "^[#$_/]";
    json_t *schema = json_pack("{ss so s{s{}} sb}", "type", "object", "properties", properties,
                               "patternProperties", others, "additionalProperties", false);
    if (scope == IN_RULE)
        json_put(schema, "required", json_pack("[s]", "match"));
    return schema;
}

enum exit_status run_schema(struct arguments *arguments UNUSED)
{
    json_t *keys = json_object();
    for (const struct key_info *key = key_table; key < key_table + KEY_COUNT; key++)
        json_put(keys, key->name, key_schema(key));
    json_auto_t *schema =
        json_pack("{ss ss s[{ss}] s{s{ss}} s{s{so} so so so so}}", "$schema",
                  "http://json-schema.org/draft-07/schema#", "title", "settlefs configuration",
                  "allOf", "$ref", "#/definitions/top", "properties", "config", "$ref",
                  "#/definitions/top", "definitions", "keys", "properties", keys, "top",
                  scope_schema(IN_TOP), "rule", scope_schema(IN_RULE), "sink",
                  scope_schema(IN_SINK), "consumer", scope_schema(IN_CONSUMER));
    return json_dumpf(schema, stdout, JSON_INDENT(2)) == 0 && printf("\n") > 0 ? STATUS_DONE
                                                                               : STATUS_FAILED;
}
