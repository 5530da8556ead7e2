/* A template's result as a directory or a name, which no value can lead out of. */
#include "config/template/tree.h"

#include <limits.h>

#include "base/text.h"

/* Leaves room in PATH_MAX for the source's path and a file name. */
enum { LONGEST_DIRECTORY = 2048 };

#define HIVE_ESCAPES "\"#'*:=?\\{[]^"
#define HIVE_EMPTY "__HIVE_DEFAULT_PARTITION__"

/* Whose the bytes are decides what is encoded. */
enum author {
    BY_TEMPLATE,    /* its own text: nothing */
    BY_EXPRESSION,  /* a constant or a pattern inside a variable: only what Hive would */
    BY_RECORD_PATH, /* all but the slashes */
    BY_RECORD,
};

struct pen {
    struct run run;
    struct buffer *out;
    size_t segment;    /* where the last one starts */
    size_t value;      /* where its value starts, if it has the form name=value; else 0 */
    bool has_variable; /* that value */
};

static bool is_dots(struct slice name)
{
    return name.size > 0 && name.size <= 2 && name.data[0] == '.' &&
           name.data[name.size - 1] == '.';
}

static void add_encoded(struct buffer *out, char c)
{
    static const char hex[] = "0123456789ABCDEF";
    buffer_add(out, (char[]){'%', hex[(unsigned char)c >> 4], hex[c & 0xf]}, 3);
}

static void end_segment(struct pen *pen)
{
    if (pen->value && pen->has_variable && pen->out->size == pen->value)
        buffer_add_text(pen->out, HIVE_EMPTY);
    pen->value = 0;
    pen->has_variable = false;
}

static void add_text(struct pen *pen, struct slice text, enum author author)
{
    struct buffer *out = pen->out;
    const bool in_directory = pen->run.template->kind == TEMPLATE_DIRECTORY;
    const bool is_foreign = author >= BY_RECORD_PATH;
    const bool dots = is_foreign && is_dots(text);
    pen->has_variable |= pen->value && author != BY_TEMPLATE;
    for (size_t i = 0; i < MIN(text.size, (size_t)PATH_MAX);
         i++) { /* more is too long either way */
        char c = text.data[i];
        bool separates = c == '/' && in_directory && author != BY_RECORD;
        bool for_hive = pen->value && author != BY_TEMPLATE;
        if (separates)
            end_segment(pen);
        if (!separates &&
            (dots || c == '/' || ((is_foreign || for_hive) && (c == '%' || is_control(c))) ||
             (for_hive && strchr(HIVE_ESCAPES, c))))
            add_encoded(out, c);
        else
            buffer_add_byte(out, c);
        if (separates)
            pen->segment = out->size;
        else if (c == '=' && in_directory && !is_foreign && !pen->value &&
                 out->size > pen->segment + 1)
            pen->value = out->size;
    }
}

/* What only chooses or joins is looked into, so that each piece keeps its author. */
/* NOLINTNEXTLINE(misc-no-recursion): a template's depth is bounded */
static int add_value(struct pen *pen, const struct node *node, bool may_be_null)
{
    const struct node *branch = NULL;
    struct datum value = {0};
    if (node->operation == OP_CHOICE || node->operation == OP_OR_DEFAULT)
        return evaluate_branch(&pen->run, node, &branch) < 0 ? -EINVAL
                                                             : add_value(pen, branch, may_be_null);
    if (node->operation == OP_CONCAT)
        return add_value(pen, node->arguments[0], true) < 0
                   ? -EINVAL
                   : add_value(pen, node->arguments[1], true);
    int result = may_be_null ? evaluate(&pen->run, node, &value)
                             : evaluate_text(&pen->run, node, &value.text);
    if (result < 0)
        return result;
    enum operation operation = node->operation;
    if (pen->run.values->verbatim)
        buffer_add(pen->out, value.text.data, value.text.size);
    else
        add_text(pen, value.text,
                 operation == OP_TEXT || operation == OP_CLOCK || operation == OP_SHOW_TIME
                     ? BY_EXPRESSION
                 : operation == OP_SEGMENTS || operation == OP_FILE_DIRECTORY ? BY_RECORD_PATH
                                                                              : BY_RECORD);
    return 0;
}

/* Collapses empty segments, and encodes a . or .. that text and values have made together. */
static bool tidy_segments(struct buffer *out, size_t start, bool absolute)
{
    char raw[LONGEST_DIRECTORY];
    size_t size = out->size - start;
    if (size > sizeof raw)
        return false;
    memcpy(raw, buffer_text(out) + start, size);
    out->size = start;
    if (absolute)
        buffer_add_byte(out, '/');
    size_t first = out->size;
    for (size_t from = 0, to = 0; from < size; from = to + 1) {
        const char *slash = memchr(raw + from, '/', size - from);
        to = slash ? (size_t)(slash - raw) : size;
        struct slice segment = {raw + from, to - from};
        if (segment.size > NAME_MAX)
            return false;
        if (segment.size > 0 && out->size > first)
            buffer_add_byte(out, '/');
        for (size_t i = 0; is_dots(segment) && i < segment.size; i++)
            add_encoded(out, '.');
        if (!is_dots(segment))
            buffer_add(out, segment.data, segment.size);
    }
    return true;
}

int template_render(const struct template *template, const struct template_values *values,
                    struct buffer *out, struct error *cause)
{
    const size_t start = out->size;
    struct pen pen = {.run = {.template = template, .values = values, .cause = cause},
                      .out = out,
                      .segment = start};
    int result = 0;
    for (size_t i = 0; result == 0 && i < template->parts.count; i++) {
        const struct node *part = template->parts.items[i];
        if (part->operation == OP_TEXT)
            add_text(&pen, slice_of(part->text), BY_TEMPLATE);
        else
            result = add_value(&pen, part, false);
    }
    strings_free(&pen.run.made);
    end_segment(&pen);
    if (result < 0 || template->kind != TEMPLATE_DIRECTORY)
        return result;
    const struct node *first = template->parts.count > 0 ? template->parts.items[0] : NULL;
    return tidy_segments(out, start, first && first->operation == OP_TEXT && *first->text == '/')
               ? 0
               : FAIL(cause, -ENAMETOOLONG, "a value makes its directory's name too long");
}
