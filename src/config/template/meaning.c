/* What must hold of a call, and making it ready to evaluate. */
#include "config/template/tree.h"

#include "base/text.h"
#include "base/time/date_letters.h"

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

unsigned units_in(const char *pattern)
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
