/* The values in force in one place: the top level, a rule, a named sink or a consumer. */
#pragma once

#include "config/report.h"
#include "config/value.h"

struct settings {
    const struct settings *parent; /* what it inherits from; NULL for the defaults */
    char *name;                    /* of a named sink or a consumer */
    char *place;                   /* for messages, such as "a.json: rules[0]: " */
    struct value values[KEY_COUNT];
    json_t *extras; /* keys that are not in the table, as strings, for plug-ins */
};

struct settings *settings_new_defaults(void);
struct settings *settings_new(const struct settings *parent, const char *place);
void settings_free(struct settings *settings);

const struct value *settings_value(const struct settings *settings, enum key key);
/* NULL if the key is unset, or empty where that can only mean unset. */
const char *settings_text(const struct settings *settings, enum key key);
int64_t settings_number(const struct settings *settings, enum key key);
/* Any key by name, a plug-in's own included. */
const char *settings_lookup(const struct settings *settings, const char *name);

/* Reports a line that starts with where `key` was set. */
void settings_complain(const struct settings *settings, enum key key, struct strings *lines,
                       const char *format, ...) PRINTF_LIKE(4, 5);
