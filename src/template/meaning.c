/* The functions there are, and what must hold of a call and of a whole template. */
#include "template/tree.h"

#include "time/date_letters.h"
#include "util/text.h"

/* clang-format off */
static const struct function functions[] = {
    {"YYYY", OP_CLOCK, "", NEEDS_TIME, UNIT_YEAR, 4, 1},
    {"MM", OP_CLOCK, "", NEEDS_TIME, UNIT_MONTH, 2, 12},
    {"DD", OP_CLOCK, "", NEEDS_TIME, UNIT_DAY, 2, 31},
    {"hh", OP_CLOCK, "", NEEDS_TIME, UNIT_HOUR, 2, 24},
    {"mm", OP_CLOCK, "", NEEDS_TIME, UNIT_MINUTE, 2, 60},
    {"ss", OP_CLOCK, "", NEEDS_TIME, UNIT_SECOND, 2, 60},
    {"YY", OP_CLOCK, "", NEEDS_TIME, UNIT_YEAR, 2, 1},
#define FUNCTION(name, operation, arguments, needs) {name, operation, arguments, needs, UNIT_NONE, 0, 0}
    FUNCTION("every", OP_EVERY, "Nv", 0),
    FUNCTION("record:value", OP_FIELD, "T", NEEDS_FIELD),
    FUNCTION("record:valueOrDefault", OP_FIELD, "Tv", NEEDS_FIELD),
    FUNCTION("record:exists", OP_EXISTS, "T", NEEDS_FIELD),
    FUNCTION("record:attribute", OP_ATTRIBUTE, "T", NEEDS_ATTRIBUTE),
    FUNCTION("record:attributeOrDefault", OP_ATTRIBUTE, "Tv", NEEDS_ATTRIBUTE),
    FUNCTION("file:name", OP_FILE_NAME, "", NEEDS_FILE_NAME),
    FUNCTION("file:stem", OP_FILE_STEM, "", NEEDS_FILE_NAME),
    FUNCTION("file:extension", OP_FILE_EXTENSION, "", NEEDS_FILE_NAME),
    FUNCTION("file:dir", OP_FILE_DIRECTORY, "", NEEDS_FILE_DIRECTORY),
    FUNCTION("sdc:id", OP_INSTANCE, "", NEEDS_INSTANCE),
    FUNCTION("sdc:hostname", OP_HOSTNAME, "", NEEDS_HOSTNAME),
    FUNCTION("runtime:conf", OP_PARAMETER, "T", 0),
    FUNCTION("pipeline:id", OP_PIPELINE, "", 0),
    FUNCTION("pipeline:name", OP_PIPELINE, "", 0),
    FUNCTION("pipeline:title", OP_PIPELINE, "", 0),
    FUNCTION("path:segments", OP_SEGMENTS, "v", 0),
    FUNCTION("str:concat", OP_CONCAT, "vv", 0),
    FUNCTION("str:toLower", OP_LOWER, "v", 0),
    FUNCTION("str:toUpper", OP_UPPER, "v", 0),
    FUNCTION("str:trim", OP_TRIM, "v", 0),
    FUNCTION("str:substring", OP_SUBSTRING, "vNN", 0),
    FUNCTION("str:replace", OP_REPLACE, "vvv", 0),
    FUNCTION("str:replaceAll", OP_REPLACE_ALL, "vTT", 0),
    FUNCTION("str:regExCapture", OP_CAPTURE, "vTN", 0),
    FUNCTION("time:now", OP_ARRIVAL, "", NEEDS_ARRIVAL),
    FUNCTION("time:extractDateFromString", OP_READ_TIME, "vT", 0),
    FUNCTION("time:extractStringFromDate", OP_SHOW_TIME, "vT", 0),
    FUNCTION("time:extractStringFromDateTZ", OP_SHOW_TIME, "vTT", 0),
    FUNCTION("time:millisecondsToDateTime", OP_MILLISECONDS, "v", 0),
};
/* clang-format on */

const struct function *function_named(struct slice name)
{
    for (size_t i = 0; i < COUNT_OF(functions); i++)
        if (slice_equals(name, slice_of(functions[i].name)))
            return &functions[i];
    return NULL;
}

const struct function *function_nearest(struct slice name)
{
    AUTO_FREE char *text = xmemdup(name.data, MIN(name.size, 64U));
    for (size_t i = 0; i < COUNT_OF(functions); i++)
        if (text_equals_any_case(text, functions[i].name) ||
            (name.size > 4 && text_distance(text, functions[i].name) <= 2))
            return &functions[i];
    return NULL;
}

static void replace_node(struct node **slot, struct node *other)
{
    node_free(*slot);
    *slot = other;
}

static struct node *take_argument(struct node *node, size_t index)
{
    struct node *argument = node->arguments[index];
    node->arguments[index] = NULL;
    return argument;
}

static struct node *text_node(struct slice text, size_t column)
{
    struct node *node = node_new(OP_TEXT, column);
    node->text = xmemdup(text.data, text.size);
    return node;
}

static int settle_every(struct parser *parser, struct node **slot)
{
    const struct node *unit = (*slot)->arguments[1];
    int64_t step = (*slot)->arguments[0]->number;
    if (step < 1 || unit->operation != OP_CLOCK || unit->unit == UNIT_YEAR || unit->number != 1)
        return PARSER_FAIL(parser, (*slot)->column,
                           "every() takes a number and one of MM(), DD(), hh(), mm() and ss(), as "
                           "in ${every(15, mm())}");
    if (step > unit->function->span)
        return PARSER_FAIL(parser, (*slot)->column,
                           "every(%s, %s()) is too long a step; use at most %d",
                           (*slot)->arguments[0]->text, unit->function->name, unit->function->span);
    replace_node(slot, take_argument(*slot, 1));
    (*slot)->number = step;
    return 0;
}

static size_t find_field(const struct template_inputs *inputs, const char *path, bool presence)
{
    size_t index = 0;
    while (index < inputs->fields.count && !(text_equals(inputs->fields.items[index], path) &&
                                             (inputs->presence >> index & 1) == presence))
        index++;
    return index;
}

static int settle_input(struct parser *parser, struct node **slot)
{
    struct node *node = *slot;
    struct template_inputs *inputs = parser->setting->inputs;
    bool is_field = node->operation != OP_ATTRIBUTE;
    struct strings *names = is_field ? &inputs->fields : &inputs->attributes;
    const char *name = node->arguments[0]->text;
    if (!*name || (is_field && (name[0] != '/' || !name[1])))
        return PARSER_FAIL(
            parser, node->arguments[0]->column, "%s() takes a quoted %s", node->function->name,
            is_field ? "path such as \"/host\" or \"/a/b[0]\"" : "name such as \"team\"");
    size_t index = is_field ? find_field(inputs, name, node->operation == OP_EXISTS)
                            : strings_intern(names, name);
    if (index >= MAX_FIELDS)
        return PARSER_FAIL(parser, node->column,
                           "a sink's templates may use %d fields and as many attributes at most",
                           MAX_FIELDS);
    if (index == names->count)
        strings_add(names, name);
    inputs->presence |= (uint32_t)(node->operation == OP_EXISTS) << index;
    node->number = (int64_t)index;
    node->text = xstrdup(name);
    node_free(take_argument(node, 0));
    if (node->arguments[1]) {
        *slot = node_new(OP_OR_DEFAULT, node->column);
        (*slot)->arguments[0] = node;
        (*slot)->arguments[1] = take_argument(node, 1);
    }
    return 0;
}

static int settle_parameter(struct parser *parser, struct node **slot)
{
    const struct template_setting *setting = parser->setting;
    const struct node *node = *slot;
    const char *name =
        node->operation == OP_PIPELINE ? node->function->name : node->arguments[0]->text;
    const char *value = setting->parameter ? setting->parameter(setting->context, name) : NULL;
    if (!value)
        return PARSER_FAIL(
            parser, node->column,
            "there is no parameter %s; set it with \"parameters\": {\"%s\": \"...\"}", name, name);
    replace_node(slot, text_node(slice_of(value), node->column));
    return 0;
}

/* In Java's, a backslash makes the next character plain. */
static int convert_replacement(struct parser *parser, struct node *node)
{
    AUTO_BUFFER struct buffer text = {0};
    const struct node *argument = node->arguments[2];
    for (const char *c = argument->text; *c; c++) {
        AUTO_FREE char *name =
            *c == '$' && c[1] == '{' ? xmemdup(c + 2, strcspn(c + 2, "}")) : NULL;
        if (*c == '$' &&
            (name ? !strchr(c, '}') || regex_group_number(node->regex, name) < 0
                  : !is_digit(c[1]) || (size_t)(c[1] - '0') > regex_group_count(node->regex)))
            return PARSER_FAIL(parser, argument->column,
                               "a $ in the replacement names no group; for a dollar, write \\\\$");
        bool is_plain = *c == '\\' && c[1];
        c += is_plain;
        if (*c == '$' && !is_plain && !name && regex_group_count(node->regex) < 10)
            buffer_printf(&text, "${%c}", *++c);
        else
            buffer_add(&text, *c == '$' && is_plain ? "$$" : c, *c == '$' && is_plain ? 2 : 1);
    }
    node->text = buffer_take(&text);
    return 0;
}

static int settle_regex(struct parser *parser, struct node *node)
{
    struct error error;
    struct regex *as_written = NULL; /* so that an error's position is right */
    AUTO_FREE char *by_characters = xasprintf("(*UTF)%s", node->arguments[1]->text);
    int result = regex_new(node->arguments[1]->text, REGEX_SEARCH, &as_written, &error);
    regex_free(as_written);
    if (result < 0 || regex_new(by_characters, REGEX_SEARCH, &node->regex, &error) < 0)
        return PARSER_FAIL(parser, node->arguments[1]->column, "%s", error.message);
    if (node->operation == OP_REPLACE_ALL)
        return convert_replacement(parser, node);
    return (size_t)node->arguments[2]->number <= regex_group_count(node->regex)
               ? 0
               : PARSER_FAIL(parser, node->arguments[2]->column, "the pattern has no group %s",
                             node->arguments[2]->text);
}

/* A bit for each enum time_unit that a pattern shows. */
static unsigned units_in(const char *pattern)
{
    static const enum time_unit units[DATE_FIELD_COUNT] = {
        [DATE_YEAR] = UNIT_YEAR,       [DATE_WEEK_YEAR] = UNIT_DAY,
        [DATE_MONTH] = UNIT_MONTH,     [DATE_DAY] = UNIT_DAY,
        [DATE_DAY_OF_YEAR] = UNIT_DAY, [DATE_WEEK] = UNIT_DAY,
        [DATE_WEEKDAY] = UNIT_DAY,     [DATE_LOCAL_WEEKDAY] = UNIT_DAY,
        [DATE_HOUR] = UNIT_HOUR,       [DATE_HALF_DAY_HOUR] = UNIT_HOUR,
        [DATE_PM] = UNIT_HOUR,         [DATE_MINUTE] = UNIT_MINUTE,
        [DATE_SECOND] = UNIT_SECOND};
    struct date_fields fields;
    unsigned found = 0;
    (void)date_pattern_check_letters(pattern, &fields, &(struct error){0}); /* it has passed that */
    for (enum date_field field = 0; field < DATE_FIELD_COUNT; field++)
        found |= (unsigned)date_has(&fields, field) << units[field];
    return found;
}

static bool is_record_time(const struct parser *parser, const struct node *node)
{
    const struct template *basis = parser->setting->basis;
    if (parser->setting->kind == TEMPLATE_TIME_BASIS)
        return false;
    return basis ? basis->parts.count == 1 && node_equals(node, basis->parts.items[0])
                 : node->operation == OP_ARRIVAL;
}

static int settle_time(struct parser *parser, struct node *node)
{
    const struct node *pattern = node->arguments[node->arguments[2] ? 2 : 1];
    struct date_fields fields;
    struct error error;
    bool reads = node->operation == OP_READ_TIME;
    if (node->arguments[2] && zone_parse(node->arguments[1]->text, &node->zone, &error) < 0)
        return PARSER_FAIL(parser, node->arguments[1]->column, "%s", error.message);
    if ((reads ? date_pattern_check : date_pattern_check_letters)(pattern->text, &fields, &error) <
        0)
        return PARSER_FAIL(parser, pattern->column, "%s", error.message);
    node->text = xstrdup(pattern->text);
    if (reads || parser->setting->kind == TEMPLATE_TIME_BASIS)
        return 0;
    if (date_has(&fields, DATE_MILLISECOND))
        return PARSER_FAIL(parser, pattern->column,
                           "a directory or a name can show no less than a second");
    if (parser->setting->kind == TEMPLATE_NAME && strchr(node->text, '/'))
        return PARSER_FAIL(
            parser, pattern->column,
            "a file name cannot hold a /; put directories in sink.directory.template");
    if (!is_record_time(parser, node->arguments[0]))
        return 0;
    replace_node(&node->arguments[0], node_new(OP_RECORD_TIME, node->column));
    node->unit = (enum time_unit)(31 - __builtin_clz(units_in(node->text) | 1));
    return 0;
}

/* What has only constants becomes one, and is then the configuration's own text. */
static int fold(struct parser *parser, struct node **slot)
{
    struct node *node = *slot;
    for (size_t i = 0; i < MOST_ARGUMENTS; i++)
        if (node->arguments[i] && !node_is_constant(node->arguments[i]))
            return 0;
    struct error cause;
    struct slice text = {0};
    struct run run = {
        .template = parser->template, .values = &(struct template_values){0}, .cause = &cause};
    int result = evaluate_text(&run, node, &text) < 0
                     ? PARSER_FAIL(parser, node->column, "%s", cause.message)
                     : 0;
    if (result == 0)
        replace_node(slot, text_node(text, node->column));
    strings_free(&run.made);
    return result;
}

int node_settle(struct parser *parser, struct node **slot)
{
    struct node *node = *slot;
    node->zone = parser->setting->zone;
    switch (node->operation) {
    case OP_CLOCK:
        node->unit = node->function->unit;
        node->number = 1;
        return parser->setting->kind != TEMPLATE_TIME_BASIS
                   ? 0
                   : PARSER_FAIL(parser, node->column,
                                 "%s() shows the record's time, and cannot decide it",
                                 node->function->name);
    case OP_EVERY:
        return settle_every(parser, slot);
    case OP_FIELD:
    case OP_EXISTS:
    case OP_ATTRIBUTE:
        return settle_input(parser, slot);
    case OP_PARAMETER:
    case OP_PIPELINE:
        return settle_parameter(parser, slot);
    case OP_REPLACE_ALL:
    case OP_CAPTURE:
        return settle_regex(parser, node) < 0 ? -EINVAL : fold(parser, slot);
    case OP_SUBSTRING:
        return node->arguments[1]->number <= node->arguments[2]->number
                   ? fold(parser, slot)
                   : PARSER_FAIL(parser, node->arguments[2]->column,
                                 "str:substring() takes a start and an end, not a length");
    case OP_READ_TIME:
    case OP_SHOW_TIME:
        return settle_time(parser, node);
    default:
        return node->arguments[0] && node->operation != OP_MILLISECONDS ? fold(parser, slot) : 0;
    }
}

/* Notes what the template needs. `is_sure` says that without this node it has no result. */
/* NOLINTNEXTLINE(misc-no-recursion): a template's depth is bounded */
static void survey(struct parser *parser, const struct node *node, bool is_sure)
{
    struct template *template = parser->template;
    enum operation operation = node->operation;
    template->needs |= node->function ? node->function->needs : 0;
    if (node->unit != UNIT_NONE) {
        template->needs |= NEEDS_TIME;
        ARRAY_PUSH(&template->clocks, node);
    }
    template->shows_other_time |=
        operation == OP_SHOW_TIME && node->arguments[0]->operation != OP_RECORD_TIME;
    if (operation == OP_FIELD || operation == OP_EXISTS)
        template->fields |= 1U << node->number;
    if (operation == OP_FIELD && is_sure)
        parser->setting->inputs->required |= 1U << node->number;
    is_sure &= operation != OP_CHOICE && operation != OP_OR_DEFAULT && operation != OP_CONCAT &&
               operation != OP_EQUAL && operation != OP_UNEQUAL;
    for (size_t i = 0; i < MOST_ARGUMENTS && node->arguments[i]; i++)
        survey(parser, node->arguments[i], is_sure);
}

/* Drops "./" and refuses "..", so that any such segment in a result has come from a value. */
static int check_segments(struct parser *parser, size_t part)
{
    const struct node *node = parser->template->parts.items[part];
    for (char *c = node->text; *c;) {
        size_t dots = strspn(c, ".");
        bool starts = c == node->text ? part == 0 : c[-1] == '/';
        bool ends = c[dots] == '/' || (!c[dots] && part + 1 == parser->template->parts.count);
        if (starts && ends && dots == 2)
            return PARSER_FAIL(
                parser, node->column,
                "\"..\" is not allowed; to write outside the source, give an absolute path");
        if (starts && ends && dots == 1) {
            const char *rest = c + 1 + strspn(c + 1, "/");
            memmove(c, rest, strlen(rest) + 1);
        } else {
            c++;
        }
    }
    return 0;
}

static int check_time_units(struct parser *parser)
{
    const struct node *finest = NULL;
    unsigned shown = 0;
    for (size_t i = 0; i < parser->template->clocks.count; i++) {
        const struct node *clock = parser->template->clocks.items[i];
        shown |= clock->operation == OP_SHOW_TIME ? units_in(clock->text)
                                                  : (unsigned)(clock->number == 1) << clock->unit;
        if (clock->operation == OP_CLOCK && (!finest || clock->unit > finest->unit))
            finest = clock;
    }
    for (enum time_unit unit = UNIT_YEAR; finest && unit < finest->unit; unit++)
        if (!(shown >> unit & 1))
            return PARSER_FAIL(parser, finest->column,
                               "${%s()} needs every larger unit, or different times would share a "
                               "directory; add ${%s()}",
                               finest->function->name, functions[unit - UNIT_YEAR].name);
    return 0;
}

static int check_part(struct parser *parser, size_t part)
{
    const struct node *node = parser->template->parts.items[part];
    enum operation operation = node->operation;
    if (parser->setting->kind == TEMPLATE_TIME_BASIS)
        return 0;
    if (operation == OP_ARRIVAL || operation == OP_READ_TIME || operation == OP_MILLISECONDS)
        return PARSER_FAIL(parser, node->column,
                           "%s() is for sink.time.basis; here, use YYYY(), MM(), DD(), hh(), mm() "
                           "and ss(), or time:extractStringFromDate()",
                           node->function->name);
    if (operation != OP_TEXT)
        return 0;
    if (parser->setting->kind == TEMPLATE_DIRECTORY)
        return check_segments(parser, part);
    return strchr(node->text, '/')
               ? PARSER_FAIL(
                     parser, node->column,
                     "a file name cannot hold a /; put directories in sink.directory.template")
               : 0;
}

int template_settle(struct parser *parser)
{
    struct template *template = parser->template;
    for (size_t i = 0; i < template->parts.count; i++) {
        if (check_part(parser, i) < 0)
            return -EINVAL;
        survey(parser, template->parts.items[i], true);
    }
    if (template->kind == TEMPLATE_TIME_BASIS &&
        !(template->needs & ~(unsigned)(NEEDS_INSTANCE | NEEDS_HOSTNAME)))
        return FAIL(
            parser->error, -EINVAL,
            "write ${time:now()}, ${record:value(\"/field\")} or ${record:attribute(\"name\")}");
    return template->kind == TEMPLATE_DIRECTORY ? check_time_units(parser) : 0;
}
