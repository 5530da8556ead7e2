/* Allocation, and variables that release what they hold when their scope ends.
 * Running out of memory aborts: that is a crash like any other, which recovery covers. */
#pragma once

#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>

#define PRINTF_LIKE(text, first) __attribute__((format(printf, text, first)))
#define NEVER_NULL __attribute__((returns_nonnull))
#define UNUSED __attribute__((unused))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member)                                                        \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))
#define NEW(type) ((type *)xcalloc(1, sizeof(type)))

/* For qsort. */
#define ORDER_OF(a, b) (((a) > (b)) - ((a) < (b)))
/* These evaluate each argument once. The number keeps nested uses from shadowing each other. */
#define MIN(a, b) EXTREME(a, b, <, __COUNTER__)
#define MAX(a, b) EXTREME(a, b, >, __COUNTER__)
#define EXTREME(a, b, order, number) EXTREME_NUMBERED(a, b, order, number)
#define EXTREME_NUMBERED(a, b, order, number)                                                      \
    __extension__({                                                                                \
        __typeof__((a) + (b)) left##number = (a);                                                  \
        __typeof__(left##number) right##number = (b);                                              \
        left##number order right##number ? left##number : right##number;                           \
    })

NEVER_NULL void *xcalloc(size_t count, size_t size);
NEVER_NULL void *xreallocarray(void *memory, size_t count, size_t size);
NEVER_NULL char *xstrdup(const char *text);
/* Copies `size` bytes, NUL bytes included, and terminates them. */
NEVER_NULL char *xmemdup(const void *bytes, size_t size);
NEVER_NULL char *xasprintf(const char *format, ...) PRINTF_LIKE(1, 2);
NEVER_NULL char *xvasprintf(const char *format, va_list arguments) PRINTF_LIKE(1, 0);

/* Frees *slot and puts a copy of `text`, which may be NULL, there. */
void replace_string(char **slot, const char *text);

void free_pointer(void *slot);
#define AUTO_FREE __attribute__((cleanup(free_pointer)))
