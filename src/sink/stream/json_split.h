/* Finds where a JSON value ends that is an item of an array, or is spread over lines. It validates
 * nothing. */
#pragma once

#include "base/buffer.h"

/* How far a value has been looked at. Starts zeroed. */
struct json_scan {
    size_t at;
    size_t lines_end; /* of its last whole line */
    unsigned depth;
    char last; /* that is not white space, outside strings */
    bool in_string, escaped;
};

enum json_find { JSON_FOUND, JSON_NEEDS_MORE, JSON_NOT_THERE };

/* Whether `data` starts with an array of objects, or an empty one; `size` is then up to its [. */
enum json_find json_find_array(struct slice data, bool is_all, size_t *size);
/* Whether a line starts an object that it does not end. */
bool json_line_runs_on(struct slice line);
/* If it is found, it ends at scan->at. Outside an array, that takes in the rest of its line. */
enum json_find json_find_end(struct json_scan *scan, struct slice data, bool in_array, bool is_all);
