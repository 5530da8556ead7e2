#include "cli/cat/order.h"

#include "base/duration.h"
#include "base/records/unpacked.h"
#include "base/text.h"
#include "base/time/timespec.h"
#include "files/completion/rotation.h"

enum { HEAD_SIZE = 16 << 10 };

static enum rotation_kind kind_of(const struct found_file *found)
{
    return rotation_suspected(path_name(found->path)).kind;
}

/* A higher rotation number is older, and a higher date newer. */
static int by_name(const void *a, const void *b)
{
    const struct found_file *first = a;
    const struct found_file *second = b;
    const int order = strverscmp(first->path, second->path);
    return kind_of(first) == ROTATION_NUMBER ? -order : order;
}

static int by_age(const void *a, const void *b)
{
    const struct found_file *first = a;
    const struct found_file *second = b;
    int order = strcmp(first->log, second->log);
    const int64_t output = first->file.place.output;
    order = order ? order : ORDER_OF(output, second->file.place.output);
    order = order || !output ? order : ORDER_OF(first->file.fd >= 0, second->file.fd >= 0);
    order = order || !output ? order : ORDER_OF(second->file.may_grow, first->file.may_grow);
    order = order ? order : ORDER_OF(found_file_is_live(first), found_file_is_live(second));
    order = order ? order
                  : ORDER_OF(timespec_ns(first->file.status.stat.st_mtim),
                             timespec_ns(second->file.status.stat.st_mtim));
    return order ? order : by_name(a, b);
}

/* NEVER if there is none near its start. Whoever prints it reports what cannot be read. */
static int64_t first_time(const struct log_file *file)
{
    char head[HEAD_SIZE];
    struct error ignored;
    int64_t time = NEVER;
    AUTO_RECORD_TIMES struct record_times *times = NULL;
    AUTO_UNPACKED struct unpacked *content = unpacked_of_fd(file->fd, file->status.stat.st_size);
    const ssize_t size = unpacked_read(content, head, sizeof head, 0, &ignored);
    if (size <= 0 || record_times_new(&file->rules, &times, &ignored) < 0)
        return NEVER;
    for (const char *line = head, *end; (end = memchr(line, '\n', (size_t)(head + size - line)));
         line = end + 1)
        if (record_times_read(times, (struct slice){line, (size_t)(end - line)}, &time) ==
            LINE_TIMED)
            return time;
    return NEVER;
}

static bool is_dated_later(const struct found_file *found, const struct found_file *other)
{
    const char *name = path_name(found->path);
    return rotation_of(name).kind == ROTATION_DATE &&
           rotation_of(path_name(other->path)).kind == ROTATION_DATE &&
           !rotation_may_be_later(name, path_name(other->path)) &&
           rotation_is_later(name, path_name(other->path));
}

/* Some loggers count upwards, or put the day first, so only a plain date decides alone. */
static bool records_agree(const struct found_files *named)
{
    int64_t first = NEVER;
    int64_t last = INT64_MIN;
    bool is_dated = true;
    for (size_t i = 0; i < named->count; i++) {
        const int64_t time = first_time(&named->items[i].file);
        if (time < last)
            return false;
        first = MIN(first, time);
        last = time == NEVER ? last : time;
        is_dated &= i == 0 || is_dated_later(&named->items[i], &named->items[i - 1]);
    }
    return first < last || is_dated;
}

/* Those of an archive keep their places, since they have their true times and old names. */
static bool is_rotated_here(const struct found_file *found)
{
    return found->file.fd >= 0 && !found->file.place.output && !found_file_is_live(found) &&
           kind_of(found) != ROTATION_NONE;
}

static void follow_names(struct found_file *files, size_t count)
{
    struct found_files named = {0};
    bool is_upset = false;
    bool is_mixed = false;
    for (size_t i = 0; i < count; i++) {
        if (!is_rotated_here(&files[i]))
            continue;
        const struct found_file *last = named.count > 0 ? &named.items[named.count - 1] : &files[i];
        is_mixed |= kind_of(last) != kind_of(&files[i]);
        is_upset |= by_name(last, &files[i]) > 0;
        ARRAY_PUSH(&named, files[i]);
    }
    if (is_upset && !is_mixed)
        qsort(named.items, named.count, sizeof *named.items, by_name);
    if (is_upset && !is_mixed && records_agree(&named))
        for (size_t i = 0, next = 0; i < count; i++)
            if (is_rotated_here(&files[i]))
                files[i] = named.items[next++];
    free(named.items);
}

void found_files_sort(struct found_files *found)
{
    if (found->count > 1)
        qsort(found->items, found->count, sizeof *found->items, by_age);
    for (size_t first = 0, end = 0; first < found->count; first = end) {
        end = found_files_end_of_log(found, first);
        follow_names(found->items + first, end - first);
    }
}
