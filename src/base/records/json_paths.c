#include "base/records/json_paths.h"

char *field_path_take_name(const char **path)
{
    const char *start = *path + 1;
    size_t size = **path == '/' ? strcspn(start, "/[") : 0;
    if (size > 0 && (*start == '\'' || *start == '"')) {
        AUTO_BUFFER struct buffer name = {0};
        const char *c = start + 1;
        for (; *c && !(*c == *start && strchr("/[", c[1])); c++) {
            c += *c == '\\' && (c[1] == *start || c[1] == '\\');
            buffer_add_byte(&name, *c);
        }
        if (*c) {
            *path = c + 1;
            return buffer_take(&name);
        }
    }
    if (size == 0)
        return NULL;
    *path = start + size;
    return xmemdup(start, size);
}

int json_paths_add(struct json_paths *paths, const char *path, struct error *error)
{
    size_t field = paths->count++;
    for (const char *rest = path; *rest;) {
        struct json_step step = {0};
        size_t digits = strspn(rest + 1, "0123456789");
        if ((step.key = field_path_take_name(&rest))) {
            step.key_size = strlen(step.key);
        } else if (*rest == '[' && digits > 0 && digits < 10 && rest[1 + digits] == ']') {
            step.index = strtoul(rest + 1, NULL, 10);
            rest += digits + 2;
        } else {
            return FAIL(error, -EINVAL,
                        "\"%s\" is not a field's path; write it like /a/b[0] or /a/'b/c'", path);
        }
        ARRAY_PUSH(&paths->steps[field], step);
    }
    return 0;
}

void json_paths_free(struct json_paths *paths)
{
    for (size_t field = 0; field < paths->count; field++) {
        for (size_t i = 0; i < paths->steps[field].count; i++)
            free(paths->steps[field].items[i].key);
        free(paths->steps[field].items);
    }
}
