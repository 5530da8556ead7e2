#include "cli/cat/logs.h"

#include <inttypes.h>

#include "base/os/now.h"
#include "base/records/position.h"
#include "base/regex.h"
#include "base/text.h"
#include "base/time/timespec.h"
#include "cli/cat/order.h"
#include "files/completion/rotation.h"
#include "files/strategies/series_order.h"
#include "mount/common/attribute_names.h"

static bool is_in_transit(const struct found_file *found)
{
    return found->file.fd >= 0 && text_ends_with(found->path, IN_TRANSIT);
}

static bool is_start_of(const struct log_file *copy, const struct log_file *live)
{
    const int64_t size = copy->status.stat.st_size;
    const int64_t starts[] = {0, MAX(0, size - POSITION_WINDOW)};
    const ssize_t length = MIN(size, POSITION_WINDOW);
    char bytes[2][POSITION_WINDOW];
    for (size_t i = 0; i < COUNT_OF(starts); i++)
        if (pread_all(copy->fd, bytes[0], (size_t)length, starts[i]) != length ||
            pread_all(live->fd, bytes[1], (size_t)length, starts[i]) != length ||
            memcmp(bytes[0], bytes[1], (size_t)length) != 0)
            return false;
    return length > 0;
}

/* logrotate has copied it, and has yet to truncate or remove the original, or never will. A short
 * one may just be a quiet day, so it counts only while it is fresh. */
static bool is_copy(struct logs *logs, const struct log_file *copy, const struct found_file *live)
{
    const struct file_status *status = &copy->status;
    const bool is_short = status->stat.st_size < POSITION_WINDOW;
    if (copy->fd < 0 || copy == &live->file || !(found_file_is_live(live) || is_in_transit(live)) ||
        (status->id.birth_ns && status->id.birth_ns <= live->file.status.id.birth_ns) ||
        (is_short && real_ms() - timespec_ms(status->stat.st_mtim) >= COPY_TIME) ||
        !is_start_of(copy, &live->file))
        return false;
    logs->has_fresh_copies |= is_short;
    return true;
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

/* The last of a dated series is written under its own name. */
static bool may_grow(const struct found_file *found, bool is_last)
{
    if (found->file.place.output)
        return found->file.may_grow;
    if (is_in_transit(found))
        return true;
    return found->file.fd >= 0 && !digest_is_known(&found->digest) &&
           (found_file_is_live(found) || is_last) && !found->path[rotation_of(found->path).plain];
}

static void leave_out_padding(struct logs *logs, struct log_file *file)
{
    struct stat *status = &file->status.stat;
    if (!file->may_grow || file->place.output || packing_of_name(file->path) != PACKING_NONE)
        return;
    const int64_t size = size_without_padding(file->fd, status->st_size);
    logs->has_mapped_files |= size < status->st_size;
    status->st_size = size;
}

/* Takes over the files of one log, which are in order. */
static void give_files(struct logs *logs, struct log *log, struct found_file *found, size_t count)
{
    struct hash plain = {0};
    AUTO_FREE bool *is_repeat = xcalloc(count + 1, sizeof *is_repeat);
    size_t original = 0;
    while (original + 1 < count && !is_in_transit(&found[original]))
        original++;
    for (size_t i = 0; i < count; i++)
        if (found[i].file.fd >= 0 && !found[i].file.place.output)
            hash_put(&plain, hash_text(found[i].path), &found[i].file);
    for (size_t i = count; i-- > 0;) {
        const uint64_t output = (uint64_t)found[i].file.place.output;
        is_repeat[i] = output ? hash_get(&logs->outputs, output) != NULL
                              : has_plain_twin(&plain, &found[i]) ||
                                    is_copy(logs, &found[i].file, &found[original]);
        if (output && !is_repeat[i])
            hash_put(&logs->outputs, output, log);
    }
    hash_free_items(&plain);
    for (size_t i = 0; i < count; i++) {
        if (is_repeat[i])
            continue;
        found[i].file.may_grow = may_grow(&found[i], i + 1 == count);
        leave_out_padding(logs, &found[i].file);
        ARRAY_PUSH(&log->files, found[i].file);
        found[i].file = (struct log_file){.fd = -1};
    }
}

struct log *logs_add(struct logs *logs, const struct log_origin *origin, const char *path)
{
    AUTO_FREE char *key = *path == '/' ? xstrdup(path) : path_join(origin->source, path);
    struct log *log = hash_find_name(&logs->by_key, key);
    if (log)
        return log;
    log = NEW(struct log);
    *log = (struct log){
        .name = origin_show(origin, path), .origin = origin, .out_of_reach = INT64_MIN};
    hash_insert_name(&logs->by_key, &log->key, key);
    log->path = log->key.name + strlen(key) - strlen(path);
    ARRAY_PUSH(logs, log);
    return log;
}

static void note_out_of_reach(struct log *log, const struct found_file *oldest)
{
    AUTO_FREE char *answer = origin_ask(log->origin, oldest->path, EARLIER_ATTRIBUTE);
    if (answer)
        log->out_of_reach = strtoll(answer, NULL, 10);
}

/* Bytes that the sink has not committed may be taken back, and come again in another file. False if
 * it has gone since it was found: for that reason, or to be replaced by its compressed copy. */
static bool measure_open_output(struct logs *logs, const struct log_origin *origin,
                                struct log_file *file)
{
    AUTO_FREE char *name = xasprintf(COMMITTED_PREFIX "%" PRIx64, (uint64_t)file->place.output);
    AUTO_FREE char *answer = origin_ask(origin, "", name);
    const bool is_dead = !answer && (errno == ENOTCONN || errno == ECONNABORTED);
    struct stat *status = &file->status.stat;
    const bool is_there = file_status_afresh(file->fd, &file->status) == 0 && status->st_nlink > 0;
    const int64_t size = answer ? strtoll(answer, NULL, 10) : is_dead ? 0 : INT64_MAX;
    if (size < status->st_size)
        strings_add(&logs->uncommitted, file->path);
    status->st_size = MIN(size, status->st_size);
    return is_there || answer;
}

/* No output may give records that came after those which another has yet to give. So the last is
 * measured first, and those behind one that has gone wait for the next round. */
static void measure_outputs(struct logs *logs, const struct log_origin *origin,
                            struct found_files *found)
{
    size_t first_waiting = found->count;
    for (size_t i = found->count; i-- > 0;) {
        struct log_file *file = &found->items[i].file;
        const bool has_copy =
            i + 1 < found->count && found->items[i + 1].file.place.output == file->place.output;
        if (file->place.output && file->may_grow && !has_copy &&
            !measure_open_output(logs, origin, file))
            first_waiting = i;
    }
    logs->is_stale |= first_waiting < found->count;
    for (size_t i = first_waiting; i < found->count; i++) {
        struct log_file *file = &found->items[i].file;
        file->may_grow |= file->place.output != 0;
        file->status.stat.st_size = file->place.output ? 0 : file->status.stat.st_size;
    }
}

/* So that outputs which directories share go with that name's late records and errors. */
static void drop_any_directory(char *log)
{
    char *any = strstr(log, "/" ANY_DIRECTORY "/");
    const char *rest = any ? any + strlen("/" ANY_DIRECTORY) : NULL;
    if (any)
        memmove(any, rest, strlen(rest) + 1);
}

static void add_found(struct logs *logs, const struct log_origin *origin, struct found_files *found,
                      bool is_shut_out)
{
    for (size_t i = 0; origin->is_directory && i < found->count; i++)
        if (found->items[i].file.place.output)
            drop_any_directory(found->items[i].log);
    found_files_sort(found);
    measure_outputs(logs, origin, found);
    for (size_t first = 0, end = 0; first < found->count; first = end) {
        end = found_files_end_of_log(found, first);
        struct log *log = logs_add(logs, origin, found->items[first].log);
        if (is_shut_out)
            note_out_of_reach(log, &found->items[first]);
        if (log->files.count == 0)
            give_files(logs, log, found->items + first, end - first);
    }
    for (size_t i = 0; i < found->count; i++)
        found_file_free(&found->items[i]);
    free(found->items);
    for (size_t i = 0; i < found->directories.count; i++) {
        const char *path = found->directories.items[i];
        const bool is_covered = origin_is_covered(origin) && path_below(origin->mount, path);
        ARRAY_PUSH(&logs->directories,
                   ((struct log_directory){xstrdup(path), is_covered ? origin->mount : NULL}));
    }
    strings_free(&found->directories);
}

int logs_find(struct logs *logs, const struct log_origin *origin, bool with_archives,
              struct error *error)
{
    struct found_files found = {0};
    struct error second;
    /* Here first, so that what retention takes meanwhile is found twice rather than not at all. */
    const int result = find_here(origin, &found, error);
    const int asked = with_archives ? find_archived(origin, &found, &second) : 0;
    const bool is_empty = found.count == 0;
    add_found(logs, origin, &found, asked == -EACCES);
    if (result < 0)
        return result;
    if (asked < 0 && asked != -EACCES)
        return FAIL(error, -EIO, "cannot ask what the archives have: %s", second.message);
    if (!is_empty || origin->is_directory)
        return 0;
    (void)logs_add(logs, origin, origin->wanted);
    if (regex_matches_once("\\w+://.*|rclone:.*", slice_of(origin->operand), NULL))
        return FAIL(error, -ENOENT,
                    "cat takes no destination; fetch its files with settlefs restore, and name "
                    "that directory");
    return FAIL(error, -ENOENT, "%s: there is no such log%s", origin->operand,
                found.has_closed_outputs ? ", or you may not read it" : "");
}

int logs_find_outputs(struct logs *logs, const struct log_origin *origin,
                      const struct strings *paths)
{
    const bool has_outputs = origin->is_directory || origin_is_in_sink(origin, origin->wanted);
    struct found_files found = {0};
    int result = 0;
    for (size_t i = 0; has_outputs && i < paths->count; i++)
        if (find_output(origin, paths->items[i], &found) < 0 && !is_temporary(paths->items[i]))
            result = -ENOENT;
    add_found(logs, origin, &found, false);
    return result;
}

void logs_free(struct logs *logs)
{
    for (size_t i = 0; i < logs->count; i++) {
        struct log *log = logs->items[i];
        for (size_t at = 0; at < log->files.count; at++)
            log_file_free(&log->files.items[at]);
        free(log->files.items);
        free(log->name);
    }
    for (size_t i = 0; i < logs->directories.count; i++)
        free(logs->directories.items[i].path);
    free(logs->directories.items);
    strings_free(&logs->uncommitted);
    free((void *)logs->items);
    hash_free_named(&logs->by_key);
    hash_free_items(&logs->outputs);
    *logs = (struct logs){0};
    archived_close_stores();
}
