#include "config/value.h"

#include "base/glob.h"
#include "base/regex.h"
#include "base/text.h"
#include "base/time/date_pattern.h"
#include "base/units.h"

char *value_text_of(const json_t *json)
{
    if (json_is_string(json))
        return xstrdup(json_string_value(json));
    if (json_is_real(json))
        return xasprintf("%.15g", json_real_value(json));
    char *line = json_line(json);
    line[strlen(line) - 1] = '\0';
    return line;
}

static int parse_array(struct value *value, const json_t *array, struct error *error)
{
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *item = json_array_get(array, i);
        if (!json_is_string(item) && !json_is_number(item))
            return FAIL(error, -EINVAL, "item %zu is not a string", i + 1);
        ARRAY_PUSH(&value->list, value_text_of(item));
    }
    return 0;
}

static int parse_list(struct value *value, enum key_type type, struct error *error)
{
    if (value->text[0] == '[') {
        json_auto_t *array = json_loads(value->text, 0, NULL);
        return array ? parse_array(value, array, error)
                     : FAIL(error, -EINVAL, "not a valid list; write it like [\"a\", \"b\"]");
    }
    AUTO_FREE char *copy = xstrdup(value->text);
    for (char *rest = copy, *item; (item = strsep(&rest, type == TYPE_LIST ? "," : ""));) {
        struct slice trimmed = slice_trim(slice_of(item));
        if (trimmed.size > 0)
            ARRAY_PUSH(&value->list, xmemdup(trimmed.data, trimmed.size));
    }
    return 0;
}

/* Text is one glob, even with a comma or a leading bracket. */
static int parse_globs(struct value *value, const json_t *json, struct error *error)
{
    int result = json_is_array(json) ? parse_array(value, json, error) : 0;
    if (!json_is_array(json))
        strings_add(&value->list, value->text);
    if (result == 0 && value->list.count == 0)
        return FAIL(error, -EINVAL, "the list is empty; give a glob such as \"nginx/*.log\"");
    for (size_t i = 0; result == 0 && i < value->list.count; i++)
        result = glob_check(value->list.items[i], error);
    return result;
}

static int parse_choice(struct value *value, const char *const *choices, struct error *error)
{
    AUTO_BUFFER struct buffer accepted = {0};
    for (value->number = 0; choices[value->number]; value->number++) {
        if (text_equals_any_case(value->text, choices[value->number])) {
            replace_string(&value->text, choices[value->number]);
            return 0;
        }
        buffer_printf(&accepted, "%s%s", value->number > 0 ? ", " : "", choices[value->number]);
    }
    return FAIL(error, -EINVAL, "\"%s\" is not accepted; use one of %s", value->text,
                buffer_text(&accepted));
}

static int parse_number(struct value *value, const struct key_info *key, struct error *error)
{
    /* Java's Long.MAX_VALUE, which connector files write for no limit. */
    if (text_starts_with(key->name, "file.filter.") &&
        text_equals(value->text, "9223372036854775807")) {
        value->number = INT64_MAX;
        return 0;
    }
    int result = key->type == TYPE_COUNT ? units_parse_count(value->text, &value->number, error)
                 : key->type == TYPE_DURATION
                     ? units_parse_duration(value->text, &value->number, error)
                     : units_parse_size(value->text, &value->number, error);
    if (result < 0)
        return result;
    if (key->highest && (value->number < key->lowest || value->number > key->highest))
        return FAIL(error, -EINVAL, "%s is out of range; use %ld to %ld", value->text, key->lowest,
                    key->highest);
    if (value->number < key->lowest)
        return FAIL(error, -EINVAL, "this cannot be turned off; use %s",
                    key->lowest > 0 ? "more than 0" : "0 or more");
    value->number = MAX(value->number, 0);
    return 0;
}

static int check_regex(const char *text, struct error *error)
{
    struct regex *regex = NULL;
    int result = regex_new(text, REGEX_SEARCH, &regex, error);
    regex_free(regex);
    return result;
}

static int parse_text(struct value *value, const struct key_info *key, struct error *error)
{
    struct date_fields fields;
    switch (key->type) {
    case TYPE_LIST:
    case TYPE_COMMAND:
        return parse_list(value, key->type, error);
    case TYPE_CHOICE:
        return parse_choice(value, key->choices, error);
    case TYPE_COUNT:
    case TYPE_DURATION:
    case TYPE_SIZE:
        return parse_number(value, key, error);
    case TYPE_TIME_OF_DAY:
        return units_parse_time_of_day(value->text, &value->number, error);
    case TYPE_REGEX:
        return check_regex(value->text, error);
    case TYPE_DATE_PATTERN:
        return *value->text || key->fallback ? date_pattern_check(value->text, &fields, error) : 0;
    case TYPE_DIRECTORY_TEMPLATE:
        return *value->text ? 0
                            : FAIL(error, -EINVAL, "it is empty; write ./ for the source itself");
    case TYPE_ZONE:
        return zone_parse(value->text, &value->number, error);
    case TYPE_ZONE_NAME:
        return zone_check_name(value->text, error);
    default:
        return 0;
    }
}

int value_parse(struct value *value, enum key key, const json_t *json, struct error *error)
{
    const struct key_info *info = &key_table[key];
    bool is_list =
        info->type == TYPE_LIST || info->type == TYPE_COMMAND || info->type == TYPE_GLOBS;
    value_free(value);
    bool is_switch = key_table[key].type == TYPE_CHOICE &&
                     text_equals(key_table[key].choices[0], "false") && json_is_boolean(json);
    if (!json_is_string(json) && !json_is_number(json) && !is_switch &&
        !(is_list && json_is_array(json)))
        return FAIL(error, -EINVAL, "expected %s",
                    is_list ? "a list of strings" : "a string or a number");
    AUTO_FREE char *text = value_text_of(json);
    /* Only in these can a space at either end be meant. */
    bool exact = info->type == TYPE_REGEX || info->type == TYPE_NAME_TEMPLATE;
    struct slice kept = exact ? slice_of(text) : slice_trim(slice_of(text));
    value->text = xmemdup(kept.data, kept.size);
    int result =
        info->type == TYPE_GLOBS ? parse_globs(value, json, error) : parse_text(value, info, error);
    if (result < 0)
        value_free(value);
    return result;
}

void value_free(struct value *value)
{
    free(value->text);
    free(value->origin);
    strings_free(&value->list);
    *value = (struct value){0};
}
