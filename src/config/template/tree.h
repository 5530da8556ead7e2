/* A template as this folder sees it, and no other. Its files call in this order: template.c,
 * syntax.c, whole.c, meaning.c, functions.c, render.c, window.c, evaluate.c, strings.c, tree.c. */
#pragma once

#include "base/regex.h"
#include "config/template/template.h"

enum { MOST_ARGUMENTS = 3, LONGEST_VALUE = 65536 };

enum time_unit { UNIT_NONE, UNIT_YEAR, UNIT_MONTH, UNIT_DAY, UNIT_HOUR, UNIT_MINUTE, UNIT_SECOND };

enum operation {
    OP_TEXT,
    OP_NUMBER,
    OP_NULL,
    OP_CLOCK, /* YYYY() and its like */
    OP_EVERY,
    OP_RECORD_TIME,
    OP_ARRIVAL,
    OP_FIELD,
    OP_ATTRIBUTE,
    OP_EXISTS,
    OP_OR_DEFAULT,
    OP_FILE_NAME,
    OP_FILE_STEM,
    OP_FILE_EXTENSION,
    OP_FILE_DIRECTORY,
    OP_INSTANCE,
    OP_HOSTNAME,
    OP_PARAMETER,
    OP_PIPELINE,
    OP_EQUAL,
    OP_UNEQUAL,
    OP_CHOICE,
    OP_SEGMENTS,
    OP_CONCAT,
    OP_LOWER,
    OP_UPPER,
    OP_TRIM,
    OP_SUBSTRING,
    OP_REPLACE,
    OP_REPLACE_ALL,
    OP_CAPTURE,
    OP_READ_TIME,
    OP_SHOW_TIME,
    OP_MILLISECONDS,
};

struct function {
    const char *name;
    enum operation operation;
    /* One letter for each: any value, a constant Text, a constant Number. */
    const char *arguments;
    unsigned needs;
    enum time_unit unit; /* OP_CLOCK, as are the next two */
    int digits, span;
};

struct node {
    enum operation operation;
    const struct function *function; /* or NULL */
    size_t column;                   /* where it starts in the template, in bytes */
    struct node *arguments[MOST_ARGUMENTS];
    char *text;          /* a constant; a path or name; a replacement in PCRE2's form */
    int64_t number;      /* a constant; an index into the inputs; the step of OP_CLOCK */
    enum time_unit unit; /* the finest that it shows of the record's time */
    zone_t zone;
    struct regex *regex;
};

struct template
{
    enum template_kind kind;
    ARRAY(struct node *) parts;
    ARRAY(const struct node *) clocks; /* those of its nodes that show the record's time */
    unsigned needs;
    uint32_t fields;
    bool shows_other_time;
    zone_t zone;
    char *time_format;
};

/* What reading a template has to hand. */
struct parser {
    const char *text, *at;
    const struct template_setting *setting;
    struct template *template;
    unsigned depth;
    struct error *error;
};

enum value_type { VALUE_NULL, VALUE_TEXT, VALUE_NUMBER, VALUE_TIME };

struct datum {
    enum value_type type;
    struct slice text; /* unless it is null; of a time, its milliseconds */
    int64_t time;
    const struct node *blame; /* for null: where that came from */
};

/* One evaluation, which owns the texts that it makes. */
struct run {
    const struct template *template;
    const struct template_values *values;
    struct strings made;
    struct error *cause;
};

/* tree.c */
NEVER_NULL struct node *node_new(enum operation operation, size_t column);
void node_free(struct node *node);
bool node_equals(const struct node *a, const struct node *b);
bool node_is_constant(const struct node *node);
/* Leaves a message that points at `column`. */
void parser_complain(struct parser *parser, size_t column, const char *format, ...)
    PRINTF_LIKE(3, 4);
#define PARSER_FAIL(...) (parser_complain(__VA_ARGS__), -EINVAL)

/* strings.c: the functions of str:, on text that is there. */
int strings_apply(const struct node *node, const struct datum *arguments, struct buffer *out,
                  bool *found);

/* evaluate.c */
int evaluate(struct run *run, const struct node *node, struct datum *result);
/* Fails for null. */
int evaluate_text(struct run *run, const struct node *node, struct slice *text);
/* Which argument an OP_CHOICE or OP_OR_DEFAULT stands for. */
int evaluate_branch(struct run *run, const struct node *node, const struct node **branch);
/* Appends what one of the template's clocks shows. */
void clock_show(const struct node *node, int64_t time, struct buffer *out);

/* functions.c */
/* NULL if there is none of that name. */
const struct function *function_named(struct slice name);
const struct function *function_nearest(struct slice name);
const struct function *function_of_unit(enum time_unit unit);

/* meaning.c */
/* A bit for each enum time_unit that a date pattern shows. */
unsigned units_in(const char *pattern);
/* Checks a call whose arguments are complete, and makes it ready to evaluate. May replace it. */
int node_settle(struct parser *parser, struct node **slot);

/* whole.c: once all parts are there. */
int template_settle(struct parser *parser);

/* syntax.c */
int parse_parts(struct parser *parser);
