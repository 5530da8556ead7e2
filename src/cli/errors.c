#include <inttypes.h>
#include <stdio.h>

#include "base/attributes.h"
#include "base/os/log.h"
#include "base/os/rights.h"
#include "base/os/walk.h"
#include "base/text.h"
#include "cli/client.h"
#include "cli/command.h"
#include "cli/table.h"
#include "sink/output/labelling.h"
#include "sink/stream/unpacker.h"

enum { PIECE = 65536 };

struct search {
    const char *root;
    bool is_shared;        /* with files that were not set aside */
    json_t *groups, *seen; /* by origin and cause, and by path */
    bool has_failed;
};

/* For a file that does not say how many records it has. */
static int64_t count_lines(int fd, const char *name)
{
    AUTO_UNPACKER struct unpacker *unpacker = unpacker_new(fd, name);
    AUTO_FREE char *bytes = xreallocarray(NULL, 1, PIECE);
    int64_t lines = 0;
    ssize_t size = PIECE;
    for (int64_t offset = 0; size == PIECE; offset += PIECE) {
        size = unpacker_read(unpacker, bytes, PIECE, offset, &(struct error){0});
        for (ssize_t i = 0; i < size; i++)
            lines += bytes[i] == '\n';
    }
    return MAX(lines, 1);
}

static char *text_in(const struct buffer *label, const char *name)
{
    const struct slice value = attributes_get(buffer_slice(label), name);
    return value.data ? xmemdup(value.data, value.size) : NULL;
}

static void add_to(json_t *group, const char *field, int64_t amount)
{
    json_put(group, field, json_integer(json_get_integer(group, field) + amount));
}

struct aside_file {
    const char *path, *origin, *cause;
    int64_t records;
    bool is_open;
};

static void add_file(json_t *groups, const struct aside_file *file)
{
    AUTO_FREE char *both =
        xasprintf("%s\n%s", file->origin ? file->origin : "", file->cause ? file->cause : "");
    AUTO_FREE char *key = text_valid_utf8(both, ESCAPE_BACKSLASH);
    if (!json_object_get(groups, key))
        json_put(groups, key,
                 json_pack("{so so s[]}", "origin", json_text(file->origin), "cause",
                           json_text(file->cause), "files"));
    json_t *group = json_object_get(groups, key);
    add_to(group, "records", file->records);
    add_to(group, "open_files", file->is_open);
    if (!file->is_open)
        json_push(json_object_get(group, "files"), json_text(file->path));
}

static void count_file(struct search *search, const char *path, int fd, const struct buffer *label)
{
    AUTO_FREE char *origin = text_in(label, LABEL_ORIGIN);
    AUTO_FREE char *cause = text_in(label, LABEL_CAUSE);
    AUTO_FREE char *records = text_in(label, LABEL_RECORDS);
    if (origin || !search->is_shared)
        add_file(search->groups,
                 &(struct aside_file){path, origin, cause,
                                      records ? strtoll(records, NULL, 10) : count_lines(fd, path),
                                      is_temporary(path)});
}

/* One for a destination, as the mount describes it. */
static void count_remote_file(json_t *groups, const json_t *file)
{
    const json_t *label = json_object_get(file, "label");
    const char *path = json_get_text(file, "path", "");
    const char *origin = json_get_text(label, LABEL_ORIGIN, NULL);
    const char *records = json_get_text(label, LABEL_RECORDS, NULL);
    const char *spooled = records ? NULL : json_get_text(file, "spooled", NULL);
    AUTO_CLOSE int fd = spooled ? checked_fd(open(spooled, O_RDONLY | O_CLOEXEC)) : -1;
    const int64_t count = records  ? strtoll(records, NULL, 10)
                          : fd < 0 ? 1
                                   : count_lines(fd, spooled);
    if (origin)
        add_file(groups, &(struct aside_file){path, origin, json_get_text(label, LABEL_CAUSE, NULL),
                                              count, json_is_true(json_object_get(file, "open"))});
}

static bool visit(const char *below, int directory, const struct file_status *status UNUSED,
                  void *context)
{
    struct search *search = context;
    AUTO_BUFFER struct buffer label = {0};
    AUTO_FREE char *path = path_join(search->root, below);
    AUTO_FREE char *key = text_valid_utf8(path, ESCAPE_BACKSLASH);
    if (json_object_get(search->seen, key))
        return true;
    json_put(search->seen, key, json_true());
    AUTO_CLOSE int fd = open_beneath(directory, path_name(below), O_RDONLY | O_NONBLOCK);
    int result = fd < 0 ? fd : label_read(fd, &label);
    if (result == 0)
        count_file(search, path, fd, &label);
    else if (result != -ENOENT)
        log_error("%s: %s", path, error_text(result));
    search->has_failed |= result < 0 && result != -ENOENT;
    return true;
}

static void search_area(struct search *search, const json_t *answer, const json_t *area)
{
    const char *directory = json_get_text(area, "directory", "");
    AUTO_FREE char *root =
        path_join(*directory == '/' ? "" : json_get_text(answer, "mountpoint", ""), directory);
    AUTO_CLOSE int fd = rights_open_directory(root, false, NULL);
    search->root = root;
    search->is_shared = json_is_true(json_object_get(area, "shared"));
    int result =
        fd < 0 ? fd : walk_tree(fd, "", &(struct walker){.file = visit, .context = search});
    if (result < 0 && result != -ENOENT) {
        log_error("%s: %s", root, error_text(result));
        search->has_failed = true;
    }
}

static int by_text(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static void print_groups(json_t *groups, bool as_json)
{
    struct table table = {.headings = {"ORIGIN", ">RECORDS", ">FILES", "CAUSE"}};
    AUTO_STRINGS struct strings keys = {0};
    const char *key = NULL;
    json_t *group = NULL;
    json_object_foreach (groups, key, group)
        strings_add(&keys, key);
    if (keys.count > 0)
        qsort((void *)keys.items, keys.count, sizeof *keys.items, by_text);
    for (size_t i = 0; i < keys.count; i++) {
        group = json_object_get(groups, keys.items[i]);
        int64_t open = json_get_integer(group, "open_files");
        int64_t all = (int64_t)json_array_size(json_object_get(group, "files")) + open;
        AUTO_FREE char *records = xasprintf("%" PRId64, json_get_integer(group, "records"));
        AUTO_FREE char *files = open ? xasprintf("%" PRId64 " (%" PRId64 " open)", all, open)
                                     : xasprintf("%" PRId64, all);
        if (as_json)
            print_json(json_incref(group));
        else
            TABLE_ROW(&table, json_get_text(group, "origin", NULL), records, files,
                      json_get_text(group, "cause", "not recorded"));
    }
    table_finish(&table);
}

enum exit_status run_errors(struct arguments *arguments)
{
    json_auto_t *answer = NULL;
    json_auto_t *groups = json_object();
    json_auto_t *seen = json_object();
    struct search search = {.groups = groups, .seen = seen};
    struct error error;
    json_t *request = client_request("aside");
    json_put(request, "remote", json_true());
    if (client_ask(arguments->operands[0], request, &answer, &error) < 0)
        return command_failed(&error);
    const json_t *areas = json_object_get(answer, "areas");
    for (int shared = 0; shared <= 1;
         shared++) /* so that a file with no label is found where it counts */
        for (size_t i = 0; i < json_array_size(areas); i++)
            if (json_is_true(json_object_get(json_array_get(areas, i), "shared")) == shared)
                search_area(&search, answer, json_array_get(areas, i));
    const json_t *remote = json_object_get(answer, "remote");
    for (size_t i = 0; i < json_array_size(remote); i++)
        count_remote_file(groups, json_array_get(remote, i));
    print_groups(groups, arguments->json);
    return search.has_failed ? STATUS_FAILED : STATUS_DONE;
}
