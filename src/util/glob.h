/* Globs as gitignore reads them. */
#pragma once

#include <stdbool.h>

/* Whether `glob` matches the file at the relative `path`, or a directory above it. A glob with
 * no slash but a final one matches at any depth; a final slash matches directories only. */
bool glob_matches(const char *glob, const char *path);
