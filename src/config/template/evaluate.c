/* The value of an expression for one record. */
#include "config/template/tree.h"

#include <inttypes.h>
#include <strings.h>

#include "base/os/files.h"
#include "base/text.h"
#include "base/time/calendar.h"
#include "base/time/date_format.h"
#include "base/time/record_time.h"

#define YEAR_10000 INT64_C(253402300800000)

static struct datum text_datum(struct slice text, const struct node *node)
{
    return (struct datum){text.data ? VALUE_TEXT : VALUE_NULL, text, 0, node};
}

static struct datum truth(bool holds)
{
    return text_datum(slice_of(holds ? "true" : "false"), NULL);
}

/* Takes the buffer's bytes. */
static struct datum keep(struct run *run, struct buffer *text)
{
    size_t size = text->size;
    ARRAY_PUSH(&run->made, buffer_take(text));
    return text_datum((struct slice){run->made.items[run->made.count - 1], size}, NULL);
}

static struct datum time_datum(struct run *run, int64_t time)
{
    struct buffer text = {0};
    buffer_printf(&text, "%" PRId64, time);
    return (struct datum){VALUE_TIME, keep(run, &text).text, time, NULL};
}

void clock_show(const struct node *node, int64_t time, struct buffer *out)
{
    if (node->operation == OP_SHOW_TIME) {
        date_format(node->text, time, node->zone, out);
        return;
    }
    const struct civil_time civil = calendar_split(time + zone_offset(node->zone, time));
    const int values[] = {0,          civil.year,   civil.month, civil.day,
                          civil.hour, civil.minute, civil.second};
    int value = values[node->unit];
    value -= (value - (node->unit == UNIT_MONTH || node->unit == UNIT_DAY)) % (int)node->number;
    char *text = buffer_reserve(out, (size_t)node->function->digits);
    for (int i = node->function->digits - 1; i >= 0; i--, value /= 10)
        text[i] = (char)('0' + abs(value % 10));
    out->size += (size_t)node->function->digits;
}

static struct slice part_of_file(const char *path, enum operation operation)
{
    const char *name = path_name(path);
    const char *extension = path_extension(name);
    switch (operation) {
    case OP_FILE_NAME:
        return slice_of(name);
    case OP_FILE_STEM:
        return (struct slice){name, (size_t)(extension - name)};
    case OP_FILE_EXTENSION:
        return slice_of(extension + (*extension == '.'));
    default:
        return (struct slice){path, name == path ? 0 : (size_t)(name - path) - 1};
    }
}

static int refuse_null(struct run *run, const struct node *blame)
{
    if (blame->operation == OP_FIELD)
        return FAIL(run->cause, -ENODATA, "it has no value for the field %s", blame->text);
    if (blame->operation == OP_ATTRIBUTE)
        return FAIL(run->cause, -ENODATA,
                    "the attribute user.%s is not set on the file or its directories", blame->text);
    return FAIL(run->cause, -ENODATA, "%s",
                blame->operation == OP_CAPTURE ? "str:regExCapture() finds nothing in it"
                                               : "a template gives null for it");
}

static bool as_number(struct slice text, long double *number)
{
    char digits[64];
    char *end = NULL;
    text_format(digits, sizeof digits, "%.*s", (int)MIN(text.size, sizeof digits), text.data);
    *number = strtold(digits, &end);
    return end != digits && (size_t)(end - digits) == text.size;
}

static bool are_equal(struct datum a, struct datum b)
{
    long double first = 0;
    long double second = 0;
    if (a.type == VALUE_NULL || b.type == VALUE_NULL)
        return a.type == b.type;
    if (a.type == VALUE_TEXT && b.type == VALUE_TEXT)
        return slice_equals(a.text, b.text);
    return as_number(a.text, &first) && as_number(b.text, &second) && first == second;
}

static int read_time(struct run *run, struct slice text, const char *pattern, int64_t *time)
{
    if (record_time_parse(text, pattern, run->template->zone, run->values->arrival, time,
                          run->cause) < 0)
        return FAIL(run->cause, -EINVAL, "its time %s", run->cause->message);
    return 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): a template's depth is bounded */
int evaluate_text(struct run *run, const struct node *node, struct slice *text)
{
    struct datum value = {0};
    int result = evaluate(run, node, &value);
    *text = value.text;
    return result == 0 && value.type == VALUE_NULL ? refuse_null(run, value.blame) : result;
}

/* NOLINTNEXTLINE(misc-no-recursion): a template's depth is bounded */
static int evaluate_time(struct run *run, const struct node *node, int64_t *time)
{
    struct datum value = {0};
    int result = evaluate(run, node, &value);
    if (result < 0 || value.type == VALUE_NULL)
        return result < 0 ? result : refuse_null(run, value.blame);
    *time = value.time;
    return value.type == VALUE_TIME ? 0
                                    : read_time(run, value.text, run->template->time_format, time);
}

/* NOLINTNEXTLINE(misc-no-recursion): a template's depth is bounded */
int evaluate_branch(struct run *run, const struct node *node, const struct node **branch)
{
    struct datum first = {0};
    int result = evaluate(run, node->arguments[0], &first);
    bool is_true = first.text.size == 4 && strncasecmp(first.text.data, "true", 4) == 0;
    *branch =
        node->arguments[node->operation == OP_CHOICE ? 2 - is_true : first.type == VALUE_NULL];
    return result;
}

static int apply_to_text(struct run *run, const struct node *node, const struct datum *arguments,
                         struct datum *result)
{
    AUTO_BUFFER struct buffer out = {0};
    long double number = 0;
    int64_t time = 0;
    bool found = false;
    if (node->operation == OP_READ_TIME || node->operation == OP_MILLISECONDS) {
        const struct slice text = arguments[0].text;
        if (node->operation == OP_READ_TIME && read_time(run, text, node->text, &time) < 0)
            return -EINVAL;
        if (node->operation == OP_MILLISECONDS &&
            !(as_number(text, &number) && number >= 0 && number < (long double)YEAR_10000))
            return FAIL(run->cause, -EINVAL, "its time \"%.*s\" is no number of milliseconds",
                        (int)MIN(text.size, 100U), text.data);
        *result = time_datum(run, node->operation == OP_READ_TIME ? time : (int64_t)number);
        return 0;
    }
    int failure = strings_apply(node, arguments, &out, &found);
    if (failure < 0 || out.size > LONGEST_VALUE)
        return FAIL(run->cause, -EINVAL, "%s() %s", node->function->name,
                    failure == -EINVAL ? "meets text that is not UTF-8, or reaches the match limit"
                                       : "gives more than 64 KiB");
    *result = found ? keep(run, &out) : text_datum((struct slice){0}, node);
    return 0;
}

/* Null goes through a function, but for those that say what it means. */
/* NOLINTNEXTLINE(misc-no-recursion): a template's depth is bounded */
static int apply(struct run *run, const struct node *node, struct datum *result)
{
    struct datum arguments[MOST_ARGUMENTS];
    const struct datum *missing = NULL;
    for (size_t i = 0; i < MOST_ARGUMENTS; i++) {
        struct datum argument = {.type = VALUE_TEXT};
        int failure = node->arguments[i] ? evaluate(run, node->arguments[i], &argument) : 0;
        if (failure < 0)
            return failure;
        arguments[i] = argument;
        missing = arguments[i].type == VALUE_NULL ? &arguments[i] : missing;
    }
    if (node->operation == OP_EQUAL || node->operation == OP_UNEQUAL) {
        *result = truth(are_equal(arguments[0], arguments[1]) == (node->operation == OP_EQUAL));
    } else if (node->operation == OP_CONCAT) {
        struct buffer both = {0};
        buffer_add(&both, arguments[0].text.data, arguments[0].text.size);
        buffer_add(&both, arguments[1].text.data, arguments[1].text.size);
        *result = keep(run, &both);
    } else if (missing || node->operation == OP_SEGMENTS) {
        *result = missing ? *missing : arguments[0];
    } else {
        return apply_to_text(run, node, arguments, result);
    }
    return 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): a template's depth is bounded */
static int show_time(struct run *run, const struct node *node, struct datum *result)
{
    AUTO_BUFFER struct buffer out = {0};
    int64_t time = run->values->time;
    int failure =
        node->operation == OP_SHOW_TIME ? evaluate_time(run, node->arguments[0], &time) : 0;
    if (failure < 0)
        return failure;
    clock_show(node, time, &out);
    *result = keep(run, &out);
    return 0;
}

static struct slice look_up(const struct template_values *values, const struct node *node)
{
    switch (node->operation) {
    case OP_FIELD:
        return values->fields[node->number];
    case OP_EXISTS:
        return truth(values->fields[node->number].data != NULL).text;
    case OP_ATTRIBUTE:
        return values->attributes[node->number];
    case OP_INSTANCE:
        return slice_of(values->instance);
    case OP_HOSTNAME:
        return slice_of(values->hostname);
    case OP_NULL:
        return (struct slice){0};
    default:
        return part_of_file(values->file, node->operation);
    }
}

/* NOLINTNEXTLINE(misc-no-recursion): a template's depth is bounded */
int evaluate(struct run *run, const struct node *node, struct datum *result)
{
    const struct node *branch = NULL;
    switch (node->operation) {
    case OP_TEXT:
    case OP_NUMBER:
        *result = (struct datum){node->operation == OP_TEXT ? VALUE_TEXT : VALUE_NUMBER,
                                 slice_of(node->text), 0, node};
        return 0;
    case OP_RECORD_TIME:
    case OP_ARRIVAL:
        *result = time_datum(run, node->operation == OP_ARRIVAL ? run->values->arrival
                                                                : run->values->time);
        return 0;
    case OP_CLOCK:
    case OP_SHOW_TIME:
        return show_time(run, node, result);
    case OP_CHOICE:
    case OP_OR_DEFAULT:
        return evaluate_branch(run, node, &branch) < 0 ? -EINVAL : evaluate(run, branch, result);
    default:
        if (node->arguments[0])
            return apply(run, node, result);
        *result = text_datum(look_up(run->values, node), node);
        return 0;
    }
}

int template_time(const struct template *template, const struct template_values *values,
                  int64_t *time, struct error *cause)
{
    struct run run = {.template = template, .values = values, .cause = cause};
    AUTO_BUFFER struct buffer joined = {0};
    int result =
        template->parts.count == 1 ? evaluate_time(&run, template->parts.items[0], time) : 0;
    for (size_t i = 0; template->parts.count > 1 && result == 0 && i < template->parts.count; i++) {
        struct slice text = {0};
        if ((result = evaluate_text(&run, template->parts.items[i], &text)) == 0)
            buffer_add(&joined, text.data, text.size);
    }
    if (template->parts.count > 1 && result == 0)
        result = read_time(&run, buffer_slice(&joined), template->time_format, time);
    strings_free(&run.made);
    return result;
}
