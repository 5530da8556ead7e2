/* A template's text, read into a tree. */
#include "config/template/tree.h"

#include "base/text.h"

enum { DEEPEST = 32, LONGEST_NUMBER = 9 };

static size_t column_of(const struct parser *parser)
{
    return (size_t)(parser->at - parser->text);
}

static bool take(struct parser *parser, const char *expected)
{
    parser->at += strspn(parser->at, " \t\r\n");
    if (!text_starts_with(parser->at, expected))
        return false;
    parser->at += strlen(expected);
    return true;
}

static int expect(struct parser *parser, const char *expected, const char *purpose)
{
    if (take(parser, expected))
        return 0;
    bool is_operator = *parser->at && strchr("+-*/%<>&|=", *parser->at);
    return PARSER_FAIL(parser, column_of(parser), "expected %s %s%s", expected, purpose,
                       is_operator ? "; the only operators are ==, != and ?:" : "");
}

static size_t word_length(const char *text)
{
    size_t length = 0;
    while (is_letter(text[length]) || text[length] == '_' || (length > 0 && is_digit(text[length])))
        length++;
    return length;
}

/* A colon joins two words only in a function's name, and else belongs to a choice. */
static size_t name_length(const char *text)
{
    size_t first = word_length(text);
    size_t second = first > 0 && text[first] == ':' ? word_length(text + first + 1) : 0;
    const char *after = text + first + 1 + second;
    return second > 0 && (after[strspn(after, " ")] == '(' ||
                          function_named((struct slice){text, first + 1 + second}))
               ? first + 1 + second
               : first;
}

/* Word processors and web pages turn quotes into curly ones. */
static size_t quote_length(const char *text, bool is_double)
{
    static const char *const quotes[2][3] = {{"'", "‘", "’"}, {"\"", "“", "”"}};
    for (size_t i = 0; i < COUNT_OF(quotes[0]); i++)
        if (text_starts_with(text, quotes[is_double][i]))
            return strlen(quotes[is_double][i]);
    return 0;
}

/* A backslash before anything but a quote or another stays, as patterns want it. */
static int parse_string(struct parser *parser, struct node *node)
{
    AUTO_BUFFER struct buffer text = {0};
    bool is_double = quote_length(parser->at, true) > 0;
    for (parser->at += quote_length(parser->at, is_double); !quote_length(parser->at, is_double);
         parser->at++) {
        if (!*parser->at)
            return PARSER_FAIL(parser, node->column, "this quote is not closed");
        parser->at += *parser->at == '\\' && parser->at[1] && strchr("\\'\"", parser->at[1]);
        buffer_add_byte(&text, *parser->at);
    }
    parser->at += quote_length(parser->at, is_double);
    node->text = buffer_take(&text);
    return 0;
}

static int parse_expression(struct parser *parser, struct node **slot);

static int check_argument(struct parser *parser, const struct function *function, char kind,
                          struct node *argument)
{
    if (kind == 'T' && !node_is_constant(argument))
        return PARSER_FAIL(parser, argument->column, "%s() takes quoted text or a parameter here",
                           function->name);
    if (kind != 'N')
        return 0;
    size_t length = node_is_constant(argument) ? strlen(argument->text) : 0;
    if (length == 0 || length > LONGEST_NUMBER || strspn(argument->text, "0123456789") != length)
        return PARSER_FAIL(parser, argument->column, "%s() takes a number here, 0 or more",
                           function->name);
    argument->number = strtol(argument->text, NULL, 10);
    return 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): a template's depth is bounded */
static int parse_call(struct parser *parser, struct slice name, struct node **slot)
{
    struct node *node = *slot;
    const struct function *function = function_named(name);
    const struct function *meant = function ? NULL : function_nearest(name);
    if (!function)
        return PARSER_FAIL(parser, node->column, "unknown function \"%.*s\"; %s%s%s",
                           (int)name.size, name.data,
                           meant ? "did you mean " : "settlefs.json(5) lists them",
                           meant ? meant->name : "", meant ? "()?" : "");
    node->operation = function->operation;
    node->function = function;
    size_t count = strlen(function->arguments);
    for (size_t i = 0; i < count; i++) {
        if (take(parser, ")"))
            return PARSER_FAIL(parser, column_of(parser) - 1, "%s() takes %zu argument%s",
                               function->name, count, count > 1 ? "s" : "");
        if ((i > 0 && expect(parser, ",", "between two arguments") < 0) ||
            parse_expression(parser, &node->arguments[i]) < 0 ||
            check_argument(parser, function, function->arguments[i], node->arguments[i]) < 0)
            return -EINVAL;
    }
    AUTO_FREE char *purpose = xasprintf("to end %s(", function->name);
    return expect(parser, ")", purpose) < 0 ? -EINVAL : node_settle(parser, slot);
}

static int parse_word(struct parser *parser, struct slice name, struct node **slot)
{
    struct node *node = *slot;
    const struct template_setting *setting = parser->setting;
    node->text = xmemdup(name.data, name.size);
    if (text_equals_any_case(node->text, "null"))
        node->operation = OP_NULL;
    if (node->operation == OP_NULL || text_equals(node->text, "true") ||
        text_equals(node->text, "false"))
        return 0;
    if (function_named(name) &&
        !(setting->parameter && setting->parameter(setting->context, node->text)))
        return PARSER_FAIL(parser, node->column, "%s needs its parentheses: ${%s()}", node->text,
                           node->text);
    *slot = node_new(OP_PARAMETER, node->column);
    (*slot)->arguments[0] = node;
    return node_settle(parser, slot);
}

/* NOLINTNEXTLINE(misc-no-recursion): a template's depth is bounded */
static int parse_operand(struct parser *parser, struct node **slot)
{
    if (take(parser, "("))
        return parse_expression(parser, slot) < 0 ? -EINVAL : expect(parser, ")", "to match (");
    struct node *node = *slot = node_new(OP_TEXT, column_of(parser));
    if (quote_length(parser->at, true) || quote_length(parser->at, false))
        return parse_string(parser, node);
    if (is_digit(parser->at[*parser->at == '-'])) {
        node->operation = OP_NUMBER;
        node->text = xmemdup(parser->at, 1 + strspn(parser->at + 1, "0123456789."));
        parser->at += strlen(node->text);
        return 0;
    }
    const struct slice name = {parser->at, name_length(parser->at)};
    parser->at += name.size;
    if (name.size == 0)
        return PARSER_FAIL(parser, node->column,
                           "expected quoted text, a number, a function or a parameter");
    return take(parser, "(") ? parse_call(parser, name, slot) : parse_word(parser, name, slot);
}

/* Makes *slot the first argument of a new node. */
static struct node *wrap(struct node **slot, enum operation operation)
{
    struct node *node = node_new(operation, (*slot)->column);
    node->arguments[0] = *slot;
    return *slot = node;
}

/* NOLINTNEXTLINE(misc-no-recursion): a template's depth is bounded */
static int parse_choice(struct parser *parser, struct node **slot)
{
    if (parse_operand(parser, slot) < 0)
        return -EINVAL;
    bool is_equal = take(parser, "==");
    if ((is_equal || take(parser, "!=")) &&
        (parse_operand(parser, &wrap(slot, is_equal ? OP_EQUAL : OP_UNEQUAL)->arguments[1]) < 0 ||
         node_settle(parser, slot) < 0))
        return -EINVAL;
    if (!take(parser, "?"))
        return 0;
    struct node *choice = wrap(slot, OP_CHOICE);
    if (parse_expression(parser, &choice->arguments[1]) < 0 ||
        expect(parser, ":", "between the two choices") < 0 ||
        parse_expression(parser, &choice->arguments[2]) < 0)
        return -EINVAL;
    return node_settle(parser, slot);
}

/* What it leaves in *slot is the caller's, also after a failure. */
/* NOLINTNEXTLINE(misc-no-recursion): a template's depth is bounded */
static int parse_expression(struct parser *parser, struct node **slot)
{
    if (++parser->depth > DEEPEST)
        return PARSER_FAIL(parser, column_of(parser), "it is nested more than %d deep", DEEPEST);
    int result = parse_choice(parser, slot);
    parser->depth--;
    return result;
}

static int parse_text(struct parser *parser, struct node **slot)
{
    const char *end = strstr(parser->at, "${");
    size_t length = end ? (size_t)(end - parser->at) : strlen(parser->at);
    for (const char *c = parser->at; c < parser->at + length; c++) {
        const char *name = c + 1 + strspn(c + 1, " (");
        int size = *c == '{' || *c == '$' ? (int)name_length(name) : 0;
        if (size > 0 && name[size] == '(')
            return PARSER_FAIL(
                parser, (size_t)(c - parser->text), "%s before %.*s(); write ${%.*s(...)}",
                *c == '{' ? "the $ is missing" : "the { is missing", size, name, size, name);
    }
    *slot = node_new(OP_TEXT, column_of(parser));
    (*slot)->text = xmemdup(parser->at, length);
    parser->at += length;
    return 0;
}

/* A constant joins the text before it, so that a parameter can be part of the fixed start. */
static void add_part(struct template *template, struct node *part)
{
    struct node *last =
        template->parts.count > 0 ? template->parts.items[template->parts.count - 1] : NULL;
    if (node_is_constant(part))
        part->operation = OP_TEXT;
    if (!last || last->operation != OP_TEXT || part->operation != OP_TEXT) {
        ARRAY_PUSH(&template->parts, part);
        return;
    }
    AUTO_FREE char *before = last->text;
    last->text = xasprintf("%s%s", before, part->text);
    node_free(part);
}

int parse_parts(struct parser *parser)
{
    while (*parser->at) {
        struct node *part = NULL;
        bool is_variable = text_starts_with(parser->at, "${");
        parser->at += is_variable ? 2 : 0;
        int result = is_variable ? parse_expression(parser, &part) : parse_text(parser, &part);
        if (result < 0 || (is_variable && expect(parser, "}", "to end a variable") < 0)) {
            node_free(part);
            return -EINVAL;
        }
        add_part(parser->template, part);
    }
    return 0;
}
