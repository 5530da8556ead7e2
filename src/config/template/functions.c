/* The functions there are. */
#include "config/template/tree.h"

#include "base/text.h"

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

const struct function *function_of_unit(enum time_unit unit)
{
    return &functions[unit - UNIT_YEAR];
}
