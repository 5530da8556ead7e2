/* Shared libraries that are loaded when first needed, so that a process which has no use for one
 * pays neither its memory nor its time to start. */
#pragma once

#include "base/error.h"

struct library_function {
    const char *name;
    void *slot; /* the pointer to a function that gets its address */
};

/* For a struct whose members are named as the library's functions. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a member's name can have none */
#define LIBRARY_MEMBER(name) __typeof__(name) *name
#define LIBRARY_FUNCTION(table, name)                                                              \
    {                                                                                              \
#name, (void *)&(table).name                                                               \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

/* The library stays loaded for good. */
int library_load(const char *file, const struct library_function *functions, size_t count,
                 struct error *error);
