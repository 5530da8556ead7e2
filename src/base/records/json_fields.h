/* Picks fields out of a JSON record while validating it, and builds no tree. */
#pragma once

#include "base/records/json_paths.h"

/* Gives each path's string, number or boolean as text, which is in `record` or `scratch`; anything
 * else has no data. False if the record is no valid object. */
bool json_fields_read(const struct json_paths *paths, struct slice record, struct slice *values,
                      struct buffer *scratch);
/* The same without vector instructions. */
bool json_fields_read_plainly(const struct json_paths *paths, struct slice record,
                              struct slice *values, struct buffer *scratch);
/* Whether a valid record has anything at that path. */
bool json_fields_has(const struct json_paths *paths, size_t field, struct slice record);
/* What is wrong with one that is not valid, and where. */
void json_fields_explain(struct slice record, struct error *cause);
