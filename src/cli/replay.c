#include <inttypes.h>
#include <unistd.h>

#include "base/os/files.h"
#include "base/os/log.h"
#include "base/os/mounts.h"
#include "base/os/rights.h"
#include "cli/client.h"
#include "cli/command.h"
#include "cli/table.h"

static bool is_at_home(const char *mount, const char *path)
{
    json_auto_t *answer = NULL;
    if (client_ask(mount, client_request("aside"), &answer, &(struct error){0}) < 0)
        return false;
    const json_t *areas = json_object_get(answer, "areas");
    for (size_t i = 0; i < json_array_size(areas); i++) {
        const char *directory = json_get_text(json_array_get(areas, i), "directory", "");
        if (*directory == '/' && path_below(directory, path))
            return true;
    }
    return path_below(json_get_text(answer, "source", "?"), path) != NULL;
}

/* The one that it is in, or else whose source or error directory it is in. */
static int find_mount(const char *path, char **mount, struct error *error)
{
    AUTO_STRINGS struct strings mounts = {0};
    if (mount_find(path, mount, &(uid_t){0}, &(gid_t){0}) == 0)
        return 0;
    int result = mounts_list(geteuid(), &mounts);
    for (size_t i = 0; result == 0 && i < mounts.count; i++) {
        if (!is_at_home(mounts.items[i], path))
            continue;
        if (*mount)
            return FAIL(error, -EINVAL,
                        "both %s and %s set files aside there; move it into one of them", *mount,
                        mounts.items[i]);
        *mount = xstrdup(mounts.items[i]);
    }
    return *mount
               ? 0
               : FAIL(error, -ENOENT, "it is in no settlefs mount, nor where one sets files aside");
}

static int ask(const struct arguments *arguments, const char *file, json_t **answer,
               struct error *error)
{
    AUTO_FREE char *path = NULL;
    AUTO_FREE char *mount = NULL;
    int result = rights_resolve(file, &path);
    if (result == -ELOOP)
        return FAIL(error, result,
                    "it is reached by a symbolic link of another user, or by too many");
    if (result < 0)
        return FAIL(error, result, "%s", error_text(result));
    if (find_mount(path, &mount, error) < 0)
        return -ENOENT;
    json_t *request = client_request("replay");
    json_t *bytes = json_array();
    for (const char *c = path; *c; c++)
        json_push(bytes, json_integer((unsigned char)*c));
    json_put(request, "path", bytes);
    json_put(request, "name", json_text(arguments->name));
    json_put(request, "dry", json_boolean(arguments->dry_run));
    result = client_ask(mount, request, answer, error);
    /* The kernel would remember the name for a moment, unless an open finds it gone. */
    AUTO_CLOSE UNUSED int fd =
        arguments->dry_run ? -1 : open(path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
    return result;
}

static void show_places(const char *file, const json_t *dirs, bool as_json, struct table *table)
{
    for (size_t i = 0; i < json_array_size(dirs); i++) {
        json_t *place = json_array_get(dirs, i);
        AUTO_FREE char *records = xasprintf("%" PRId64, json_get_integer(place, "records"));
        json_put(place, "file", json_text(file));
        if (as_json)
            print_json(json_incref(place));
        else
            TABLE_ROW(table, path_name(file), records, json_get_text(place, "directory", ""),
                      json_get_text(place, "outcome", ""), json_get_text(place, "reason", ""));
    }
}

enum exit_status run_replay(struct arguments *arguments)
{
    struct table table = {.headings = {"FILE", ">RECORDS", "DIRECTORY", "OUTCOME", "REASON"}};
    enum exit_status status = STATUS_DONE;
    for (size_t i = 0; i < arguments->operand_count; i++) {
        const char *file = arguments->operands[i];
        json_auto_t *answer = NULL;
        struct error error;
        if (ask(arguments, file, &answer, &error) < 0) {
            log_error("%s: %s", file, error.message);
            status = STATUS_FAILED;
        }
        show_places(file, json_object_get(answer, "places"), arguments->json, &table);
    }
    table_finish(&table);
    return status;
}
