/* Logs that lie in a directory for each month, day or hour, as in 2026-03/ or 2026/03/11/. */
#pragma once

#include <settlefs/strategy.h>
#include <stdbool.h>

/* Whether the file is in such a directory, and its log goes on above that or in a later one. */
bool dated_directory_is_past(const struct settlefs_file *file);
