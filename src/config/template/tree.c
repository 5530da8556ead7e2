/* The nodes of an expression. */
#include "config/template/tree.h"

#include "base/text.h"

struct node *node_new(enum operation operation, size_t column)
{
    struct node *node = NEW(struct node);
    node->operation = operation;
    node->column = column;
    return node;
}

/* NOLINTNEXTLINE(misc-no-recursion): a template's depth is bounded */
void node_free(struct node *node)
{
    if (!node)
        return;
    for (size_t i = 0; i < MOST_ARGUMENTS; i++)
        node_free(node->arguments[i]);
    regex_free(node->regex);
    free(node->text);
    free(node);
}

/* NOLINTNEXTLINE(misc-no-recursion): a template's depth is bounded */
bool node_equals(const struct node *a, const struct node *b)
{
    if (!a || !b)
        return a == b;
    bool same = a->operation == b->operation && a->number == b->number && a->zone == b->zone &&
                text_equals(a->text ? a->text : "", b->text ? b->text : "");
    for (size_t i = 0; same && i < MOST_ARGUMENTS; i++)
        same = node_equals(a->arguments[i], b->arguments[i]);
    return same;
}

bool node_is_constant(const struct node *node)
{
    return node->operation == OP_TEXT || node->operation == OP_NUMBER;
}

void parser_complain(struct parser *parser, size_t column, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    AUTO_FREE char *message = xvasprintf(format, arguments);
    va_end(arguments);
    error_format(parser->error, "at column %zu: %s",
                 utf8_count((struct slice){parser->text, column}) + 1, message);
}
