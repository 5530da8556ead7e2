/* Conveniences around jansson. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "base/buffer.h"

/* A JSON string for any bytes: invalid UTF-8 becomes \xNN. NULL gives null. */
json_t *json_text(const char *text);
json_t *json_texts(const struct strings *strings);
/* Sets a member, taking over `value`. */
void json_put(json_t *object, const char *key, json_t *value);
void json_push(json_t *array, json_t *value);
/* A string member, or `fallback`. */
const char *json_get_text(const json_t *object, const char *key, const char *fallback);
int64_t json_get_integer(const json_t *object, const char *key);
/* `value` on one line, with a newline, and with every control character as an escape. */
NEVER_NULL char *json_line(const json_t *value);
