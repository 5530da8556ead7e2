#include "base/attributes.h"

#include <errno.h>

bool attributes_next(struct slice *rest, const char **name, struct slice *value)
{
    const char *end = rest->size > 0 ? memchr(rest->data, '\0', rest->size) : NULL;
    size_t head = end ? (size_t)(end - rest->data) + 3 : 0;
    if (!end || head > rest->size)
        return false;
    *name = rest->data;
    *value = (struct slice){end + 3, (size_t)(unsigned char)end[1] << 8 | (unsigned char)end[2]};
    if (value->size > rest->size - head)
        return false;
    *rest = slice_from(*rest, head + value->size);
    return true;
}

struct slice attributes_get(struct slice packed, const char *name)
{
    const char *found = NULL;
    for (struct slice value; attributes_next(&packed, &found, &value);)
        if (strcmp(found, name) == 0)
            return value;
    return (struct slice){0};
}

static void add(struct buffer *packed, const char *name, struct slice value)
{
    buffer_add(packed, name, strlen(name) + 1);
    buffer_add_byte(packed, (char)(value.size >> 8));
    buffer_add_byte(packed, (char)value.size);
    buffer_add(packed, value.data, value.size);
}

int attributes_set(struct buffer *packed, const char *name, struct slice value)
{
    struct buffer changed = {0};
    struct slice rest = buffer_slice(packed);
    const char *other = NULL;
    for (struct slice kept; attributes_next(&rest, &other, &kept);)
        if (strcmp(other, name) != 0)
            add(&changed, other, kept);
    if (value.data)
        add(&changed, name, value);
    if (changed.size > ATTRIBUTES_MAX_SIZE) {
        buffer_free(&changed);
        return -ENOSPC;
    }
    buffer_free(packed);
    *packed = changed;
    return 0;
}
