/* Templates for directories, file names and a record's time, such as
 * out/${YYYY()}/${str:toLower(record:value("/host"))}. Once parsed, any thread may use one. */
#pragma once

#include "base/records/json_paths.h"
#include "base/time/zone.h"

enum template_kind { TEMPLATE_DIRECTORY, TEMPLATE_NAME, TEMPLATE_TIME_BASIS };

/* What a template's result can depend on. */
enum template_need {
    NEEDS_TIME = 1 << 0,    /* the record's */
    NEEDS_ARRIVAL = 1 << 1, /* where that is another */
    NEEDS_FIELD = 1 << 2,
    NEEDS_ATTRIBUTE = 1 << 3,
    NEEDS_FILE_NAME = 1 << 4,
    NEEDS_FILE_DIRECTORY = 1 << 5,
    NEEDS_INSTANCE = 1 << 6,
    NEEDS_HOSTNAME = 1 << 7,
};

struct template;

/* What a group of templates asks of each record; they refer to these by index. Starts zeroed. */
struct template_inputs {
    struct strings fields, attributes;
    /* A bit for each field: without which there is never a result; and of which only its presence
     * is asked, whatever its value. One that is also asked for its value is there twice. */
    uint32_t required, presence;
};

/* What a template is read with. Borrowed for that call. */
struct template_setting {
    enum template_kind kind;
    struct template_inputs *inputs;
    zone_t zone;
    const char *time_format;      /* of text that stands where a time must; or NULL */
    const struct template *basis; /* what gives the record's time; NULL for its arrival */
    /* NULL if there is no such parameter. May itself be NULL. */
    const char *(*parameter)(const void *context, const char *name);
    const void *context;
};

struct template_values {
    int64_t time, arrival;
    const struct slice *fields, *attributes; /* one that is missing has no data */
    const char *file;                        /* the path written, below its sink */
    const char *instance, *hostname;
    bool verbatim; /* to find a name rather than make one: nothing is encoded */
};

/* Makes one also on failure, which is empty. The message names the column. */
int template_parse(const char *text, const struct template_setting *setting,
                   struct template **template, struct error *error);
void template_free(struct template *template);
void template_inputs_free(struct template_inputs *inputs);
/* The same in our notation, if `text` seems to be in another tool's; else NULL. */
char *template_translate(const char *text);

/* Its enum template_need. */
unsigned template_needs(const struct template *template);
/* A bit for each field that it uses. */
uint32_t template_fields(const struct template *template);
/* Whether it is time:now() alone. */
bool template_is_arrival(const struct template *template);
/* The index of the field that it consists of; else negative. */
int template_sole_field(const struct template *template);
/* Whether it writes out a time other than the record's, so that no window goes by that. */
bool template_shows_other_time(const struct template *template);
/* The text that it starts with, before any variable. */
NEVER_NULL const char *template_start(const struct template *template);
/* For one that starts with text, and before another thread has it. */
void template_set_start(struct template *template, const char *start);
/* Whether it has no variable. */
bool template_is_fixed(const struct template *template);

/* A failure of these two is worded as the cause for setting a record aside. */

/* Appends the result, in which no value has left its segment. */
int template_render(const struct template *template, const struct template_values *values,
                    struct buffer *out, struct error *cause);
/* For a time basis. */
int template_time(const struct template *template, const struct template_values *values,
                  int64_t *time, struct error *cause);

/* How many slashes its result has before the first field; SIZE_MAX if it uses none. */
size_t template_plain_levels(const struct template *template, const struct template_values *values);
/* The first instant after `instant` for which it shows another time; NEVER if it shows none. */
int64_t template_window_end(const struct template *template, int64_t instant);
