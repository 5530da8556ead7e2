#include "template/template.h"

#include "util/text.h"

#define ALL_FUNCTIONS                                                                              \
    "YYYY(), YY(), MM(), DD(), hh(), mm(), ss(), every(), record:value(), record:attribute(), "    \
    "file:name(), file:stem(), file:extension(), file:dir(), sdc:id() and sdc:hostname()"

static const struct function {
    const char *name;
    enum part_kind kind;
    enum time_unit unit;
    int digits, span;
} functions[] = {
    {"YYYY", PART_TIME, UNIT_YEAR, 4, 1},
    {"MM", PART_TIME, UNIT_MONTH, 2, 12},
    {"DD", PART_TIME, UNIT_DAY, 2, 31},
    {"hh", PART_TIME, UNIT_HOUR, 2, 24},
    {"mm", PART_TIME, UNIT_MINUTE, 2, 60},
    {"ss", PART_TIME, UNIT_SECOND, 2, 60},
    {"YY", PART_TIME, UNIT_YEAR, 2, 1},
    {.name = "time:now", .kind = PART_NOW},
    {.name = "record:value", .kind = PART_FIELD},
    {.name = "record:attribute", .kind = PART_ATTRIBUTE},
    {.name = "file:name", .kind = PART_FILE_NAME},
    {.name = "file:stem", .kind = PART_FILE_STEM},
    {.name = "file:extension", .kind = PART_FILE_EXTENSION},
    {.name = "file:dir", .kind = PART_FILE_DIRECTORY},
    {.name = "sdc:id", .kind = PART_INSTANCE},
    {.name = "sdc:hostname", .kind = PART_HOSTNAME},
};

struct parser {
    const char *at;
    struct template_inputs *inputs;
    struct error *error;
};

static const struct function *function_of_unit(enum time_unit unit)
{
    return &functions[unit - UNIT_YEAR];
}

static bool take(struct parser *parser, const char *expected)
{
    parser->at += strspn(parser->at, " \t");
    if (!text_starts_with(parser->at, expected))
        return false;
    parser->at += strlen(expected);
    return true;
}

static size_t name_length(const char *text)
{
    size_t length = 0;
    while (is_letter(text[length]) || text[length] == ':')
        length++;
    return length;
}

static size_t quote_length(const char *text, bool is_double)
{
    static const char *const quotes[2][3] = {{"'", "‘", "’"}, {"\"", "“", "”"}};
    for (size_t i = 0; i < COUNT_OF(quotes[0]); i++)
        if (text_starts_with(text, quotes[is_double][i]))
            return strlen(quotes[is_double][i]);
    return 0;
}

static int parse_input(struct parser *parser, const struct function *function,
                       struct template_part *part)
{
    bool field = function->kind == PART_FIELD;
    take(parser, "");
    bool is_double = quote_length(parser->at, true) > 0;
    const char *start = parser->at + quote_length(parser->at, is_double);
    const char *end = start;
    while (*end && !quote_length(end, is_double))
        end++;
    if (start == parser->at || !*end || end == start ||
        (field && (*start != '/' || end == start + 1)))
        return FAIL(parser->error, -EINVAL, "%s() takes a quoted %s", function->name,
                    field ? "path such as \"/host\" or \"/a/b[0]\"" : "name such as \"team\"");
    AUTO_FREE char *name = xmemdup(start, (size_t)(end - start));
    part->index =
        strings_intern(field ? &parser->inputs->fields : &parser->inputs->attributes, name);
    parser->at = end + quote_length(end, is_double);
    return 0;
}

static int parse_call(struct parser *parser, struct template_part *part)
{
    take(parser, "");
    struct slice name = {parser->at, name_length(parser->at)};
    const struct function *function = functions;
    while (!slice_equals(name, slice_of(function->name)))
        if (++function == functions + COUNT_OF(functions))
            return FAIL(parser->error, -EINVAL,
                        "unknown function \"%.*s\"; there are " ALL_FUNCTIONS, (int)name.size,
                        name.data);
    parser->at += name.size;
    *part = (struct template_part){
        .kind = function->kind, .unit = function->unit, .digits = function->digits, .step = 1};
    if (!take(parser, "("))
        return FAIL(parser->error, -EINVAL, "%s needs its parentheses: ${%s()}", function->name,
                    function->name);
    if ((part->kind == PART_FIELD || part->kind == PART_ATTRIBUTE) &&
        parse_input(parser, function, part) < 0)
        return -EINVAL;
    return take(parser, ")")
               ? 0
               : FAIL(parser->error, -EINVAL, "expected ) to end %s(", function->name);
}

static int parse_every(struct parser *parser, struct template_part *part)
{
    char *end = NULL;
    long step = take(parser, "(") ? strtol(parser->at, &end, 10) : 0;
    if (end)
        parser->at = end;
    if (step < 1 || !take(parser, ",") || parse_call(parser, part) < 0 || part->unit <= UNIT_YEAR ||
        !take(parser, ")"))
        return FAIL(parser->error, -EINVAL,
                    "every() takes a number and one of MM(), DD(), hh(), mm() and ss(), as in "
                    "${every(15, mm())}");
    const struct function *unit = function_of_unit(part->unit);
    if (step > unit->span)
        return FAIL(parser->error, -EINVAL, "every(%ld, %s()) is too long a step; use at most %d",
                    step, unit->name, unit->span);
    part->step = (int)step;
    return 0;
}

static int parse_variable(struct parser *parser, struct template_part *part)
{
    int result = take(parser, "every") ? parse_every(parser, part) : parse_call(parser, part);
    if (result == 0 && !take(parser, "}"))
        return FAIL(parser->error, -EINVAL, "expected } to end a variable, before \"%s\"",
                    parser->at);
    return result;
}

static int parse_text(struct parser *parser, struct template_part *part)
{
    const char *end = strstr(parser->at, "${");
    size_t length = end ? (size_t)(end - parser->at) : strlen(parser->at);
    for (const char *c = parser->at; c < parser->at + length; c++) {
        const char *name = c + 1 + strspn(c + 1, " (");
        if ((*c == '{' || *c == '$') && name_length(name) > 0 && name[name_length(name)] == '(')
            return FAIL(parser->error, -EINVAL, "%s before %.*s(); write ${%.*s(...)}",
                        *c == '{' ? "the $ is missing" : "the { is missing", (int)name_length(name),
                        name, (int)name_length(name), name);
    }
    *part = (struct template_part){.kind = PART_TEXT, .text = xmemdup(parser->at, length)};
    parser->at += length;
    return 0;
}

/* Drops "./" and refuses "..", so that any such segment in a result has come from a value. */
static int check_segments(struct template *template, struct error *error)
{
    for (size_t i = 0; i < template->parts.count; i++) {
        char *text = template->parts.items[i].text;
        for (char *c = text; c && *c;) {
            size_t dots = strspn(c, ".");
            bool starts = c == text ? i == 0 : c[-1] == '/';
            bool ends = c[dots] == '/' || (!c[dots] && i + 1 == template->parts.count);
            if (starts && ends && dots == 2)
                return FAIL(
                    error, -EINVAL,
                    "\"..\" is not allowed; to write outside the source, give an absolute path");
            if (starts && ends && dots == 1) {
                const char *rest = c + 1 + strspn(c + 1, "/");
                memmove(c, rest, strlen(rest) + 1);
            } else {
                c++;
            }
        }
    }
    return 0;
}

static int check_time_units(const struct template *template, struct error *error)
{
    for (enum time_unit unit = UNIT_YEAR; unit < template->finest; unit++) {
        bool present = false;
        for (size_t i = 0; i < template->parts.count; i++)
            present |= template->parts.items[i].unit == unit && template->parts.items[i].step == 1;
        if (!present)
            return FAIL(error, -EINVAL,
                        "${%s()} needs every larger unit, or different times would share a "
                        "directory; add ${%s()}",
                        function_of_unit(template->finest)->name, function_of_unit(unit)->name);
    }
    return 0;
}

static int check_kind(struct template *template, struct error *error)
{
    if (template->kind == TEMPLATE_TIME_BASIS) {
        bool timed = template_uses(template, PART_NOW) || template_uses(template, PART_FIELD) ||
                     template_uses(template, PART_ATTRIBUTE);
        return template->parts.count == 1 && timed
                   ? 0
                   : FAIL(error, -EINVAL,
                          "write ${time:now()}, ${record:value(\"/field\")} or "
                          "${record:attribute(\"name\")}");
    }
    if (template_uses(template, PART_NOW))
        return FAIL(
            error, -EINVAL,
            "time:now() is for sink.time.basis; here, use YYYY(), MM(), DD(), hh(), mm() and ss()");
    if (template->kind == TEMPLATE_DIRECTORY)
        return check_segments(template, error) < 0 ? -EINVAL : check_time_units(template, error);
    for (size_t i = 0; i < template->parts.count; i++)
        if (template->parts.items[i].text && strchr(template->parts.items[i].text, '/'))
            return FAIL(error, -EINVAL,
                        "a file name cannot hold a /; put directories in sink.directory.template");
    return 0;
}

int template_parse(struct template *template, const char *text, enum template_kind kind,
                   struct template_inputs *inputs, struct error *error)
{
    struct parser parser = {.at = text, .inputs = inputs, .error = error};
    template->kind = kind;
    while (*parser.at) {
        struct template_part part = {0};
        bool variable = text_starts_with(parser.at, "${");
        parser.at += variable ? 2 : 0;
        int result = variable ? parse_variable(&parser, &part) : parse_text(&parser, &part);
        if (result < 0)
            return result;
        ARRAY_PUSH(&template->parts, part);
        template->finest = MAX(template->finest, part.unit);
    }
    return check_kind(template, error);
}

void template_free(struct template *template)
{
    for (size_t i = 0; i < template->parts.count; i++)
        free(template->parts.items[i].text);
    free(template->parts.items);
    *template = (struct template){0};
}

void template_inputs_free(struct template_inputs *inputs)
{
    strings_free(&inputs->fields);
    strings_free(&inputs->attributes);
}
