#include "base/buffer.h"

char *buffer_reserve(struct buffer *buffer, size_t extra)
{
    if (!buffer->data || buffer->capacity - buffer->size <= extra) {
        buffer->capacity = MAX(buffer->capacity * 2, buffer->size + extra + 32);
        buffer->data = xreallocarray(buffer->data, buffer->capacity, 1);
    }
    return buffer->data + buffer->size;
}

void buffer_add(struct buffer *buffer, const void *bytes, size_t size)
{
    if (size == 0)
        return;
    memcpy(buffer_reserve(buffer, size), bytes, size);
    buffer->size += size;
}

void buffer_add_text(struct buffer *buffer, const char *text)
{
    buffer_add(buffer, text, strlen(text));
}

void buffer_add_byte(struct buffer *buffer, char byte)
{
    *buffer_reserve(buffer, 1) = byte;
    buffer->size++;
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    AUTO_FREE char *text = xvasprintf(format, arguments);
    va_end(arguments);
    buffer_add_text(buffer, text);
}

void buffer_drop_front(struct buffer *buffer, size_t size)
{
    if (size == 0)
        return;
    buffer->size -= size;
    memmove(buffer->data, buffer->data + size, buffer->size);
}

char *buffer_text(struct buffer *buffer)
{
    *buffer_reserve(buffer, 0) = '\0';
    return buffer->data;
}

char *buffer_take(struct buffer *buffer)
{
    char *text = buffer_text(buffer);
    *buffer = (struct buffer){0};
    return text;
}

void buffer_free(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){0};
}

void strings_add(struct strings *strings, const char *text)
{
    ARRAY_PUSH(strings, xstrdup(text));
}

/* The count if it is not there. */
static size_t strings_find(const struct strings *strings, const char *text)
{
    size_t index = 0;
    while (index < strings->count && strcmp(strings->items[index], text) != 0)
        index++;
    return index;
}

size_t strings_intern(struct strings *strings, const char *text)
{
    size_t index = strings_find(strings, text);
    if (index == strings->count)
        strings_add(strings, text);
    return index;
}

char *strings_join(const struct strings *strings, const char *separator)
{
    struct buffer joined = {0};
    for (size_t i = 0; i < strings->count; i++)
        buffer_printf(&joined, "%s%s", i > 0 ? separator : "", strings->items[i]);
    return buffer_take(&joined);
}

bool strings_contain(const struct strings *strings, const char *text)
{
    return strings_find(strings, text) < strings->count;
}

struct strings strings_copy(const struct strings *strings)
{
    struct strings copy = {0};
    for (size_t i = 0; i < strings->count; i++)
        strings_add(&copy, strings->items[i]);
    return copy;
}

void strings_free(struct strings *strings)
{
    for (size_t i = 0; i < strings->count; i++)
        free(strings->items[i]);
    free(strings->items);
    *strings = (struct strings){0};
}
