#include "sink/route/json_paths.h"

int json_paths_add(struct json_paths *paths, const char *path, struct error *error)
{
    size_t field = paths->count++;
    for (const char *rest = path; *rest;) {
        struct json_step step = {0};
        size_t digits = strspn(rest + 1, "0123456789");
        if (*rest == '/' && strcspn(rest + 1, "/[") > 0) {
            step.key_size = strcspn(rest + 1, "/[");
            step.key = xmemdup(rest + 1, step.key_size);
            rest += 1 + step.key_size;
        } else if (*rest == '[' && digits > 0 && digits < 10 && rest[1 + digits] == ']') {
            step.index = strtoul(rest + 1, NULL, 10);
            rest += digits + 2;
        } else {
            return FAIL(error, -EINVAL, "\"%s\" is not a field's path; write it like /a/b[0]",
                        path);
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
