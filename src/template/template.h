/* Templates for directories and file names, such as out/${YYYY()}/${record:value("/host")}. */
#pragma once

#include "time/calendar.h"
#include "time/zone.h"

enum time_unit { UNIT_NONE, UNIT_YEAR, UNIT_MONTH, UNIT_DAY, UNIT_HOUR, UNIT_MINUTE, UNIT_SECOND };

enum template_kind {
    TEMPLATE_DIRECTORY,
    TEMPLATE_NAME,
    TEMPLATE_TIME_BASIS, /* one variable and nothing else */
};

enum part_kind {
    PART_TEXT,
    PART_TIME,
    PART_NOW,
    PART_FIELD,
    PART_ATTRIBUTE,
    PART_FILE_NAME,
    PART_FILE_STEM,
    PART_FILE_EXTENSION,
    PART_FILE_DIRECTORY,
    PART_INSTANCE,
    PART_HOSTNAME,
};

struct template_part {
    enum part_kind kind;
    char *text;          /* PART_TEXT */
    size_t index;        /* PART_FIELD, PART_ATTRIBUTE: into struct template_inputs */
    enum time_unit unit; /* PART_TIME, as are the rest */
    int step, digits;
};

struct template
{
    ARRAY(struct template_part) parts;
    enum template_kind kind;
    enum time_unit finest;
};

/* What a group of templates asks of each record. Their parts refer to these by index. */
struct template_inputs {
    struct strings fields, attributes;
};

struct template_values {
    struct civil_time time;
    const struct slice *fields, *attributes;
    const char *file; /* the path written, below its sink */
    const char *instance, *hostname;
    bool verbatim; /* to find a name rather than make one: nothing is encoded */
};

/* `template` starts zeroed, and needs freeing even after a failure. */
int template_parse(struct template *template, const char *text, enum template_kind kind,
                   struct template_inputs *inputs, struct error *error);
void template_free(struct template *template);
void template_inputs_free(struct template_inputs *inputs);

bool template_uses(const struct template *template, enum part_kind kind);
/* The text that it starts with, before any variable. */
const char *template_start(const struct template *template);
/* Whether it has no variable. */
bool template_is_fixed(const struct template *template);

/* Appends the result, in which no value has left its segment. False if a directory's name or
 * path would be too long. */
bool template_render(const struct template *template, const struct template_values *values,
                     struct buffer *out);
/* The first instant after `instant` for which the time variables differ; NEVER without any. */
int64_t template_window_end(const struct template *template, zone_t zone, int64_t instant);
