/* The extended attributes of a sink entry, packed into a buffer: for each, its name, a NUL, its
 * size in two bytes with the high one first, and its value. The state stores this form. */
#pragma once

#include "base/buffer.h"

enum { ATTRIBUTES_MAX_SIZE = 60000 };

/* Takes the first attribute off `rest`. */
bool attributes_next(struct slice *rest, const char **name, struct slice *value);
/* The first of that name; no data if there is none. */
struct slice attributes_get(struct slice packed, const char *name);
/* A value with no data removes the attribute. */
int attributes_set(struct buffer *packed, const char *name, struct slice value);
