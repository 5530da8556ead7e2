/* What must hold of a whole template, and what it needs of a record. */
#include "config/template/tree.h"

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
                               finest->function->name, function_of_unit(unit)->name);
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
