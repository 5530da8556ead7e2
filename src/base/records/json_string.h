/* What stands between the quotes of a JSON string. */
#pragma once

#include "base/buffer.h"

/* The length of the character or escape that `text` starts with; 0 if it is not valid. */
size_t json_character_length(struct slice text);
/* Adds valid text to `out` without its escapes, which never makes it longer, and returns that. */
struct slice json_unescape(struct slice raw, struct buffer *out);
