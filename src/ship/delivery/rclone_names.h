/* The spelling in which rclone takes and gives paths, where it converts them for a store. In it,
 * U+240A stands for a line feed, for one, and U+201B quotes such a stand-in. */
#pragma once

#include "base/memory.h"

/* Both take valid UTF-8. */
NEVER_NULL char *rclone_encode_path(const char *path);
NEVER_NULL char *rclone_decode_path(const char *path);
