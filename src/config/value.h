/* One key's value, checked against the key's type. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/json.h"
#include "config/keys.h"

struct value {
    char *text;          /* NULL if the key is not set; a choice in its own spelling */
    struct strings list; /* lists, commands and globs */
    int64_t number;      /* a count, milliseconds, bytes, a choice's index or a zone_t */
    char *origin;        /* where it was set, for messages; NULL for a default */
};

/* Leaves `value` unset on failure. */
int value_parse(struct value *value, enum key key, const json_t *json, struct error *error);
void value_free(struct value *value);
/* A string, number or boolean as text, and anything else as JSON. */
NEVER_NULL char *value_text_of(const json_t *json);
