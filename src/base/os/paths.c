#include "base/os/paths.h"

#include <limits.h>

#include "base/error.h"
#include "base/text.h"

char *path_join(const char *directory, const char *name)
{
    size_t length = strlen(directory);
    struct buffer path = {0};
    buffer_add(&path, directory, length);
    if (length > 0 && *name && directory[length - 1] != '/')
        buffer_add_byte(&path, '/');
    buffer_add_text(&path, name);
    return buffer_take(&path);
}

const char *path_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

char *path_directory(const char *path)
{
    const char *slash = strrchr(path, '/');
    return xmemdup(path, !slash ? 0 : slash == path ? 1 : (size_t)(slash - path));
}

const char *path_extension(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot && dot != name && dot[1] ? dot : name + strlen(name);
}

const char *path_below(const char *directory, const char *path)
{
    if (!text_starts_with(path, directory))
        return NULL;
    const char *rest = path + strlen(directory);
    if (*rest == '/')
        return rest + 1;
    return !*rest || !*directory || text_ends_with(directory, "/") ? rest : NULL;
}

int path_resolve(const char *path, char **resolved)
{
    AUTO_FREE char *existing = xstrdup(path);
    for (;;) {
        AUTO_FREE char *real = realpath(*existing ? existing : ".", NULL);
        if (real) {
            const char *missing = path + strlen(existing);
            *resolved = path_join(real, missing + strspn(missing, "/"));
            return 0;
        }
        if (errno != ENOENT || !*existing)
            return last_error();
        char *parent = path_directory(existing);
        free(existing);
        existing = parent;
    }
}

bool is_dot_name(const char *name)
{
    return text_equals(name, ".") || text_equals(name, "..");
}

bool is_plain_name(const char *name)
{
    return *name && !is_dot_name(name) && !strchr(name, '/') && strlen(name) <= NAME_MAX;
}

bool is_temporary(const char *path)
{
    return text_starts_with(path_name(path), TEMPORARY_PREFIX);
}

bool path_is_beside(const char *path, const char *other)
{
    size_t length = (size_t)(path_name(path) - path);
    return length == (size_t)(path_name(other) - other) && memcmp(path, other, length) == 0;
}
