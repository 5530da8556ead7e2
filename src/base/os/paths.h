/* Paths and names, as text. */
#pragma once

#include <stdbool.h>

#include "base/memory.h"

/* The name of a file that the sink has not finished starts with this. */
#define TEMPORARY_PREFIX "_tmp_"
/* The folder of journals in the root of a source, which no one is shown. */
#define JOURNALS_NAME ".settlefs-journals"

/* An empty `directory` or `name` adds no slash. */
NEVER_NULL char *path_join(const char *directory, const char *name);
const char *path_name(const char *path);
/* What is before the last slash; empty if there is none. */
NEVER_NULL char *path_directory(const char *path);
/* Where the last dot of a name is, or its end. A leading dot starts no extension. */
const char *path_extension(const char *name);
/* The part of `path` below `directory`, empty for the directory itself; NULL if outside. */
const char *path_below(const char *directory, const char *path);
/* Whether two paths have one directory. */
bool path_is_beside(const char *path, const char *other);
/* An absolute path with no link or dot in the part of it that exists. */
int path_resolve(const char *path, char **resolved);
bool is_dot_name(const char *name);
/* Whether a file can have this name. */
bool is_plain_name(const char *name);
/* Whether its name starts with TEMPORARY_PREFIX. */
bool is_temporary(const char *path);
