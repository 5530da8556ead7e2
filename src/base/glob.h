/* Globs as gitignore reads them. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Whether `glob` matches the file at the relative `path`, or a directory above it. A glob with
 * no slash but a final one matches at any depth; a final slash matches directories only. */
bool glob_matches(const char *glob, const char *path);

/* The same for a list, in which the last glob that matches decides. One that starts with ! makes
 * an exception, from every path if it is the first. `{a,b}` stands for each of its alternatives.
 * An empty list matches everything. */
bool globs_match(const struct strings *globs, const char *path);
/* The same, but a glob that is no exception may match one of `aliases` instead. */
bool globs_match_or_alias(const struct strings *globs, const char *path,
                          const struct strings *aliases);
/* Whether it can be an item of such a list. */
int glob_check(const char *glob, struct error *error);
