/* Growable bytes and growable arrays. Both start zeroed. */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "base/memory.h"

/* Bytes that someone else owns. */
struct slice {
    const char *data;
    size_t size;
};

static inline struct slice slice_of(const char *text)
{
    return (struct slice){text, strlen(text)};
}

static inline bool slice_equals(struct slice a, struct slice b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

static inline struct slice slice_from(struct slice whole, size_t start)
{
    return (struct slice){whole.data + start, whole.size - start};
}

struct buffer {
    char *data;
    size_t size, capacity;
};

/* Makes room for `extra` more bytes and a terminator, and returns where they go. */
NEVER_NULL char *buffer_reserve(struct buffer *buffer, size_t extra);
void buffer_add(struct buffer *buffer, const void *bytes, size_t size);
void buffer_add_text(struct buffer *buffer, const char *text);
void buffer_add_byte(struct buffer *buffer, char byte);
void buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2, 3);
void buffer_drop_front(struct buffer *buffer, size_t size);
/* The contents with a terminator, valid until the next change. */
NEVER_NULL char *buffer_text(struct buffer *buffer);
/* Hands the terminated contents to the caller and leaves the buffer empty. */
NEVER_NULL char *buffer_take(struct buffer *buffer);
void buffer_free(struct buffer *buffer);
#define AUTO_BUFFER __attribute__((cleanup(buffer_free)))

static inline struct slice buffer_slice(const struct buffer *buffer)
{
    return (struct slice){buffer->data ? buffer->data : "", buffer->size};
}

#define ARRAY(type)                                                                                \
    struct {                                                                                       \
        type *items;                                                                               \
        size_t count, capacity;                                                                    \
    }

#define ARRAY_PUSH(array, ...)                                                                     \
    do {                                                                                           \
        if ((array)->count == (array)->capacity) {                                                 \
            (array)->capacity = (array)->capacity * 2 + 2;                                         \
            (array)->items = xreallocarray((array)->items, (array)->capacity,                      \
                                           sizeof(__typeof__(*(array)->items)));                   \
        }                                                                                          \
        (array)->items[(array)->count] = __VA_ARGS__;                                              \
        (array)->count++;                                                                          \
    } while (0)

/* A list of strings that it owns. */
struct strings {
    char **items;
    size_t count, capacity;
};

void strings_add(struct strings *strings, const char *text);
/* The index of `text`, which is added if it is new. */
size_t strings_intern(struct strings *strings, const char *text);
NEVER_NULL char *strings_join(const struct strings *strings, const char *separator);
bool strings_contain(const struct strings *strings, const char *text);
struct strings strings_copy(const struct strings *strings);
void strings_free(struct strings *strings);
#define AUTO_STRINGS __attribute__((cleanup(strings_free)))
