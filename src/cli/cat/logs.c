#include "cli/cat/logs.h"

#include <sys/resource.h>

#include "base/duration.h"
#include "base/os/now.h"
#include "base/text.h"
#include "base/time/timespec.h"
#include "cli/cat/origin.h"
#include "files/completion/rotation.h"

#define COPY_TIME (10 * SECOND) /* from the end of logrotate's copy to its truncation */

static struct log_origin *origin_copy(const struct log_origin *origin, const char *wanted)
{
    struct log_origin *copy = NEW(struct log_origin);
    *copy = (struct log_origin){.root = xstrdup(origin->root),
                                .shown = xstrdup(origin->shown),
                                .outputs = strings_copy(&origin->outputs),
                                .wanted = xstrdup(wanted),
                                .is_exact = origin->is_directory,
                                .may_have_archives = origin->may_have_archives};
    replace_string(&copy->mount, origin->mount);
    replace_string(&copy->sink, origin->sink);
    return copy;
}

static void origin_free(struct log_origin *origin)
{
    free(origin->root);
    free(origin->mount);
    free(origin->shown);
    free(origin->sink);
    free(origin->wanted);
    strings_free(&origin->outputs);
}

static bool is_live(const struct found_file *found)
{
    return found->file.fd >= 0 && text_equals(found->path, found->log);
}

/* Of two that ended in one instant, a higher rotation number is older, and a higher date newer. */
static int by_age(const void *a, const void *b)
{
    const struct found_file *first = a;
    const struct found_file *second = b;
    int order = strcmp(first->log, second->log);
    order = order ? order : ORDER_OF(first->file.output, second->file.output);
    order =
        order || !first->file.output ? order : ORDER_OF(first->file.fd >= 0, second->file.fd >= 0);
    order = order ? order : ORDER_OF(is_live(first), is_live(second));
    order = order ? order
                  : ORDER_OF(timespec_ns(first->file.status.stat.st_mtim),
                             timespec_ns(second->file.status.stat.st_mtim));
    if (order)
        return order;
    return rotation_of(path_name(first->path)).kind == ROTATION_NUMBER
               ? strverscmp(second->path, first->path)
               : strverscmp(first->path, second->path);
}

static bool starts_alike(const struct log_file *copy, const struct log_file *live)
{
    char bytes[2][4096];
    const ssize_t size = pread_all(copy->fd, bytes[0], sizeof bytes[0], 0);
    return size > 0 && pread_all(live->fd, bytes[1], (size_t)size, 0) == size &&
           memcmp(bytes[0], bytes[1], (size_t)size) == 0;
}

/* logrotate has copied it, and has yet to truncate the live file. */
static bool is_fresh_copy(const struct log_file *copy, const struct found_file *live)
{
    const struct file_status *status = &copy->status;
    return copy->fd >= 0 && is_live(live) && status->id.birth_ns > live->file.status.id.birth_ns &&
           real_ms() - timespec_ms(status->stat.st_mtim) < COPY_TIME &&
           status->stat.st_size <= live->file.status.stat.st_size &&
           starts_alike(copy, &live->file);
}

static bool has_plain_twin(const struct hash *plain, const struct found_file *found)
{
    const size_t length = rotation_of(found->path).plain;
    const struct log_file *twin =
        found->path[length] ? hash_get(plain, hash_bytes(found->path, length)) : NULL;
    return twin && found->file.fd >= 0 &&
           timespec_ms(found->file.status.stat.st_mtim) + SECOND >=
               timespec_ms(twin->status.stat.st_mtim);
}

/* Takes over the files of one log, which are in order. */
static void give_files(struct log *log, struct found_file *found, size_t count)
{
    struct hash plain = {0};
    AUTO_FREE bool *is_repeat = xcalloc(count + 1, sizeof *is_repeat);
    for (size_t i = 0; i < count; i++)
        if (found[i].file.fd >= 0 && !found[i].file.output)
            hash_put(&plain, hash_bytes(found[i].path, strlen(found[i].path)), &found[i].file);
    for (size_t i = 0; i < count; i++)
        is_repeat[i] = found[i].file.output
                           ? i + 1 < count && found[i + 1].file.output == found[i].file.output
                           : has_plain_twin(&plain, &found[i]) ||
                                 (i + 2 == count && is_fresh_copy(&found[i].file, &found[i + 1]));
    hash_free_items(&plain);
    for (size_t i = 0; i < count; i++) {
        struct log_file *file = &found[i].file;
        file->may_grow |= is_live(&found[i]) || (i + 1 == count && file->fd >= 0 && !file->output &&
                                                 !found[i].path[rotation_of(found[i].path).plain]);
        if (!is_repeat[i]) {
            ARRAY_PUSH(&log->files, *file);
            *file = (struct log_file){.fd = -1};
        }
        found_file_free(&found[i]);
    }
}

/* Here first, so that what retention takes meanwhile is found twice rather than not at all. */
static int find_files(struct log_origin *origin, struct found_files *found,
                      struct strings *directories, struct error *error)
{
    struct error second;
    int result = find_here(origin, found, directories, error);
    int archived = find_archived(origin, found, result < 0 ? &second : error);
    if (found->count > 1)
        qsort(found->items, found->count, sizeof *found->items, by_age);
    return result < 0 ? result : archived;
}

static void close_files(struct log *log)
{
    for (size_t i = 0; i < log->files.count; i++)
        log_file_free(&log->files.items[i]);
    log->files.count = 0;
}

int log_refresh(struct log *log, struct error *error)
{
    struct found_files found = {0};
    close_files(log);
    int result = find_files(log->origin, &found, &log->directories, error);
    give_files(log, found.items, found.count);
    free(found.items);
    return result;
}

/* NULL if it is there already. */
static struct log *add_log(struct logs *logs, const struct log_origin *origin, const char *path,
                           const struct strings *directories)
{
    for (size_t i = 0; i < logs->count; i++)
        if (text_equals(logs->items[i]->origin->wanted, path) &&
            text_equals(logs->items[i]->origin->root, origin->root))
            return NULL;
    struct log *log = NEW(struct log);
    *log = (struct log){.name = path_join(origin->shown, path),
                        .directories = strings_copy(directories),
                        .is_polled = origin->mount && text_equals(origin->root, origin->mount),
                        .origin = origin_copy(origin, path)};
    ARRAY_PUSH(logs, log);
    return log;
}

static void add_logs(struct logs *logs, const struct log_origin *origin, struct found_files *found,
                     const struct strings *directories)
{
    for (size_t first = 0, end = 0; first < found->count; first = end) {
        while (end < found->count && text_equals(found->items[end].log, found->items[first].log))
            end++;
        struct log *log = add_log(logs, origin, found->items[first].log, directories);
        if (log)
            give_files(log, found->items + first, end - first);
        for (size_t i = first; !log && i < end; i++)
            found_file_free(&found->items[i]);
    }
    free(found->items);
}

static int allow_many_files(struct error *error)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_NOFILE, &limit) < 0 ||
                   setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max}) < 0
               ? FAIL_CODE(error, last_error(), "cannot raise the limit on open files")
               : 0;
}

int logs_find(struct logs *logs, const char *path, struct error *error)
{
    __attribute__((cleanup(origin_free))) struct log_origin origin = {0};
    AUTO_STRINGS struct strings directories = {0};
    AUTO_FREE char *absolute = NULL;
    struct found_files found = {0};
    int result = path_resolve(path, &absolute);
    if (result < 0)
        return FAIL_CODE(error, result, "%s", path);
    if ((result = allow_many_files(error)) < 0 ||
        (result = origin_find(absolute, &origin, error)) < 0)
        return result;
    result = find_files(&origin, &found, &directories, error);
    const bool is_empty = found.count == 0;
    add_logs(logs, &origin, &found, &directories);
    if (result < 0 || !is_empty || origin.is_directory)
        return result;
    /* A name in the sink has no file before its first record, and need not be there yet. */
    if (!origin.sink || !path_below(origin.sink, origin.wanted))
        return FAIL(error, -ENOENT, "%s: there is no such log", path);
    (void)add_log(logs, &origin, origin.wanted, &directories);
    return 0;
}

void logs_free(struct logs *logs)
{
    for (size_t i = 0; i < logs->count; i++) {
        struct log *log = logs->items[i];
        close_files(log);
        free(log->files.items);
        free(log->name);
        strings_free(&log->directories);
        origin_free(log->origin);
        free(log->origin);
        free(log);
    }
    free((void *)logs->items);
    *logs = (struct logs){0};
    archived_close_stores();
}

ssize_t log_file_read(struct log_file *file, void *bytes, size_t size, int64_t offset,
                      struct error *error)
{
    if (file->archived)
        return archived_read(file->archived, bytes, size, offset, error);
    const ssize_t got = pread_all(file->fd, bytes, size, offset);
    return got < 0 ? FAIL(error, (int)got, "%s", error_text((int)got)) : got;
}
