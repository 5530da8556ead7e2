#include "base/os/files.h"
#include "base/os/log.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/client.h"
#include "cli/command.h"
#include "cli/table.h"

struct lister {
    const struct arguments *arguments;
    struct mount_info start;       /* of the operand being listed */
    const char *operand, *located; /* as it was given, and by way of its mount */
    struct table table;
    struct strings waiting; /* paths, the next one last */
    bool failed;
};

static char *as_given(const struct lister *lister, const char *path)
{
    if (text_equals(lister->operand, lister->located))
        return xstrdup(path);
    return path_join(text_equals(lister->operand, ".") ? "" : lister->operand,
                     path_below(lister->located, path));
}

static void note_failure(struct lister *lister, const char *path, int result)
{
    /* Files come and go while they are listed. */
    if (result == -ENOENT || result == -ESTALE)
        return;
    log_error("%s: %s", path, error_text(result));
    lister->failed = true;
}

static void list_file(struct lister *lister, const char *path, int64_t size)
{
    AUTO_FREE char *state = client_attribute(path, "user.completion.state");
    if (!state)
        note_failure(lister, path, last_error());
    if (!state ||
        (lister->arguments->state && !text_equals_any_case(state, lister->arguments->state)))
        return;
    AUTO_FREE char *strategy = client_attribute(path, "user.completion.strategy");
    AUTO_FREE char *reason = client_attribute(path, "user.completion.reason");
    AUTO_FREE char *due = client_attribute(path, "user.completion.due");
    AUTO_FREE char *offset_text = client_attribute(path, "user.completion.offset");
    AUTO_FREE char *owed = client_attribute(path, "user.completion.owed");
    AUTO_FREE char *expires = client_attribute(path, "user.completion.expires");
    AUTO_FREE char *log = client_attribute(path, "user.completion.log");
    int64_t offset = offset_text ? strtoll(offset_text, NULL, 10) : 0;
    AUTO_FREE char *shown = as_given(lister, path);
    if (lister->arguments->json) {
        print_json(json_pack("{so so so so sI sI so so so so}", "log", json_text(log), "path",
                             json_text(shown), "state", json_text(state), "strategy",
                             json_text(strategy), "size", (json_int_t)size, "offset",
                             (json_int_t)offset, "due", json_text(due), "reason", json_text(reason),
                             "owed", names_json(owed), "expires", json_text(expires)));
        return;
    }
    AUTO_FREE char *progress =
        size > 0 ? xasprintf("%d%%", (int)(100 * (double)MIN(offset, size) / (double)size)) : NULL;
    AUTO_FREE char *when = relative_timestamp(due, lister->start.now);
    AUTO_FREE char *expiry = relative_timestamp(expires, lister->start.now);
    const bool shows_log = log && strategy && text_equals(strategy, "rotated") &&
                           !text_equals(path_name(log), path_name(path));
    TABLE_ROW(&lister->table, shown, state, readable_size(size).text, progress, when,
              owed && *owed ? owed : NULL, expiry, shows_log ? log : NULL, reason);
}

static int descending(const void *a, const void *b)
{
    return strcmp(*(char *const *)b, *(char *const *)a);
}

static int list_directory(struct lister *lister, const char *path)
{
    struct mount_info info;
    struct error error;
    /* The sink has no states, and the view only repeats the mirror. */
    int result = client_inspect(path, &info, &error);
    if (result < 0 || info.in_view != lister->start.in_view)
        return result == -ENODATA ? 0 : result;
    AUTO_CLOSEDIR DIR *listing = opendir(path);
    if (!listing)
        return last_error();
    size_t before = lister->waiting.count;
    for (struct dirent *entry; (result = read_entry(listing, &entry)) == 0 && entry;)
        ARRAY_PUSH(&lister->waiting, path_join(text_equals(path, ".") ? "" : path, entry->d_name));
    if (lister->waiting.count > before)
        qsort(lister->waiting.items + before, lister->waiting.count - before, sizeof(char *),
              descending);
    return result;
}

static void list_operand(struct lister *lister, const char *operand)
{
    struct error error;
    AUTO_FREE char *located = NULL;
    if (client_locate(operand, &located, &error) < 0 ||
        client_inspect(located, &lister->start, &error) < 0) {
        lister->failed = command_failed(&error) != STATUS_DONE;
        return;
    }
    lister->operand = operand;
    lister->located = located;
    strings_add(&lister->waiting, located);
    for (bool first = true; lister->waiting.count > 0; first = false) {
        AUTO_FREE char *path = lister->waiting.items[--lister->waiting.count];
        struct stat status;
        int result = checked(fstatat(AT_FDCWD, path, &status, first ? 0 : AT_SYMLINK_NOFOLLOW));
        if (result == 0 && S_ISDIR(status.st_mode))
            result = list_directory(lister, path);
        else if (result == 0 && S_ISREG(status.st_mode))
            list_file(lister, path, status.st_size);
        if (result < 0)
            note_failure(lister, path, result);
    }
}

enum exit_status run_ls(struct arguments *arguments)
{
    const char *state = arguments->state;
    if (state && !text_equals_any_case(state, "PENDING") &&
        !text_equals_any_case(state, "COMPLETED") && !text_equals_any_case(state, "INVALID")) {
        log_error("--state: \"%s\" is not a state; use PENDING, COMPLETED or INVALID", state);
        return STATUS_USAGE;
    }
    struct lister lister = {.arguments = arguments,
                            .table.headings = {"PATH", "STATE", ">SIZE", ">READ", "DUE", "?OWED",
                                               "?EXPIRES", "?LOG", "REASON"}};
    for (size_t i = 0; i < MAX(arguments->operand_count, 1); i++)
        list_operand(&lister, arguments->operand_count > 0 ? arguments->operands[i] : ".");
    table_finish(&lister.table);
    strings_free(&lister.waiting);
    return lister.failed ? STATUS_FAILED : STATUS_DONE;
}
