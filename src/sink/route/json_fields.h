/* Picks fields out of a JSON record while validating it, and builds no tree. */
#pragma once

#include "sink/route/json_paths.h"

/* Gives each path's string, number or boolean as text, which is in `record` or `scratch`; anything
 * else has no data. Returns NULL, or what is wrong with the record. */
const char *json_fields_read(const struct json_paths *paths, struct slice record,
                             struct slice *values, struct buffer *scratch);
/* The same without vector instructions. */
const char *json_fields_read_plainly(const struct json_paths *paths, struct slice record,
                                     struct slice *values, struct buffer *scratch);
