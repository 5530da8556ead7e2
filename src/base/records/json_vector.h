/* Scanners of JSON records that use vector instructions. They only tell valid from invalid: the
 * plain scanner of json_fields.c says what is wrong, and the tests hold them to its answers. */
#pragma once

#include "base/records/json_paths.h"

/* True, with the same values, exactly when json_fields_read_plainly finds nothing wrong. */
typedef bool json_vector_scanner(const struct json_paths *paths, struct slice record,
                                 struct slice *values, struct buffer *scratch);

/* Those that this processor can run, the fastest first, and then NULL. */
json_vector_scanner *json_vector_scanner_at(size_t rank);
