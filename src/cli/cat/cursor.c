#include "cli/cat/cursor.h"

#include "base/os/now.h"
#include "base/text.h"
#include "base/time/timespec.h"
#include "base/time/uuid.h"

enum { MAPPED_LOOK_MS = 250, NAMELESS_LOOK_MS = 5000, COPY_LOOK_MS = 10000 };

void cursor_start(struct cursor *cursor, bool goes_on, bool follows)
{
    *cursor = (struct cursor){
        .began = uuid_next_serial(0), .goes_on = goes_on, .follows = follows, .search_at = NEVER};
}

static void clear_log(struct log_marks *all)
{
    for (size_t i = 0; i < all->marks.count; i++)
        mark_free(all->marks.items[i]);
    for (size_t i = 0; i < all->sequences.count; i++)
        sequence_free(&all->sequences.items[i]);
    free((void *)all->marks.items);
    free(all->sequences.items);
    output_log_free(&all->shown);
}

void cursor_free(struct cursor *cursor)
{
    HASH_EACH (struct log_marks, all, &cursor->logs)
        clear_log(all);
    hash_free_named(&cursor->logs);
}

struct log_marks *cursor_log(struct cursor *cursor, const char *key)
{
    struct log_marks *all = hash_find_name(&cursor->logs, key);
    if (all)
        return all;
    all = NEW(struct log_marks);
    *all = (struct log_marks){.passed_ns = INT64_MIN, .time = NEVER, .is_new = true};
    hash_insert_name(&cursor->logs, &all->key, key);
    return all;
}

void cursor_search_in(struct cursor *cursor, int64_t delay)
{
    cursor->search_at = MIN(cursor->search_at, monotonic_ms() + delay);
}

static void link_log(struct cursor *cursor, struct log *log)
{
    struct log_marks *all = log->marks = cursor_log(cursor, log->key.name);
    AUTO_FREE char *operand = path_join(log->origin->source, log->origin->wanted);
    all->operand = hash_text(operand);
    all->origin = log->origin;
    all->path = all->key.name + (log->path - log->key.name);
    replace_string(&all->shown.name, log->name);
}

static bool has_sequence_of(const struct log_marks *all, const struct log *log)
{
    for (size_t i = 0; i < all->sequences.count; i++)
        for (size_t at = 0; at < log->files.count; at++)
            if (all->sequences.items[i].id == log->files.items[at].place.sequence)
                return true;
    return false;
}

/* A log of the sink has one key while its mount is up, and another while that is down. */
static void follow_new_key(struct cursor *cursor, const struct logs *logs, const struct log *log)
{
    struct log_marks *known = hash_find_name(&cursor->logs, log->key.name);
    struct log_marks *earlier = NULL;
    if (known || !origin_is_in_sink(log->origin, log->path))
        return;
    HASH_EACH (struct log_marks, all, &cursor->logs)
        if (!hash_find_name(&logs->by_key, all->key.name) && has_sequence_of(all, log))
            earlier = all;
    if (!earlier)
        return;
    hash_remove_name(&cursor->logs, &earlier->key);
    hash_insert_name(&cursor->logs, &earlier->key, log->key.name);
}

/* It may have lost all of its files. */
static void add_if_wanted(const struct log_marks *all, const struct origins *origins,
                          struct logs *logs)
{
    for (size_t i = 0; i < origins->count && !hash_find_name(&logs->by_key, all->key.name); i++) {
        const char *path = path_below(origins->items[i].source, all->key.name);
        AUTO_FREE char *claimed = path ? origin_claim(&origins->items[i], path) : NULL;
        AUTO_FREE char *operand = path_join(origins->items[i].source, origins->items[i].wanted);
        if (path && ((claimed && text_equals(claimed, path)) || all->operand == hash_text(operand)))
            (void)logs_add(logs, &origins->items[i], path);
    }
}

bool cursor_match(struct cursor *cursor, const struct origins *origins, struct logs *logs)
{
    bool is_sure = true;
    for (size_t i = 0; i < logs->count; i++)
        follow_new_key(cursor, logs, logs->items[i]);
    HASH_EACH (struct log_marks, all, &cursor->logs) {
        all->origin = NULL;
        add_if_wanted(all, origins, logs);
        for (size_t i = 0; i < all->marks.count; i++)
            all->marks.items[i]->is_found = all->marks.items[i]->is_checked = false;
    }
    for (size_t i = 0; i < logs->count; i++) {
        struct log *log = logs->items[i];
        link_log(cursor, log);
        sequences_match(log, cursor->began, cursor->goes_on);
        is_sure &= marks_match(log);
        is_sure &= !cursor->goes_on || sequences_ask(log, cursor->began);
    }
    return is_sure;
}

bool cursor_adopt(struct cursor *cursor, struct logs *logs, bool complete)
{
    bool is_whole = true;
    for (size_t i = 0; i < logs->count; i++) {
        struct log *log = logs->items[i];
        is_whole &= marks_adopt(log, cursor->goes_on, complete);
        is_whole &= !complete || sequences_conclude(log);
    }
    if (logs->has_mapped_files)
        cursor_search_in(cursor, MAPPED_LOOK_MS);
    if (logs->has_fresh_copies)
        cursor_search_in(cursor, COPY_LOOK_MS);
    return is_whole;
}

bool cursor_adopt_outputs(struct cursor *cursor, struct logs *logs, struct strings *paths)
{
    bool is_in_order = true;
    for (size_t i = 0; i < logs->count; i++) {
        struct log *log = logs->items[i];
        link_log(cursor, log);
        for (size_t at = 0; at < log->marks->marks.count; at++)
            log->marks->marks.items[at]->is_found = false;
        sequences_match(log, cursor->began, true);
        is_in_order &= sequences_are_in_order(log, paths);
    }
    return is_in_order;
}

static bool add_changed(struct log_marks *all, struct mark *mark, struct logs *logs)
{
    struct log_file file = {.path = xstrdup(mark->path),
                            .fd = mark->fd < 0 ? -1 : fcntl(mark->fd, F_DUPFD_CLOEXEC, 0),
                            .may_grow = mark->may_grow};
    if (file.fd < 0 || file_status_afresh(file.fd, &file.status) < 0 || !mark_holds(mark, &file) ||
        size_without_padding(file.fd, file.status.stat.st_size) < file.status.stat.st_size) {
        log_file_free(&file);
        return false;
    }
    file.rules = record_rules_default(timespec_ms(file.status.stat.st_mtim));
    mark_adopt(mark, &file, mark->waits);
    struct log *log = logs_add(logs, all->origin, all->path);
    ARRAY_PUSH(&log->files, file);
    return true;
}

bool cursor_adopt_changed(struct cursor *cursor, struct logs *logs, const struct hash *paths)
{
    HASH_EACH (struct log_marks, all, &cursor->logs) {
        for (size_t i = 0; all->origin && i < all->marks.count; i++) {
            struct mark *mark = all->marks.items[i];
            if (mark->place.output || !mark->path || !hash_get(paths, hash_text(mark->path)))
                continue;
            /* A writer that has moved on has left the rest of its last line in the file before. */
            const struct mark *before = i > 0 ? all->marks.items[i - 1] : NULL;
            if ((before && before->waits && !before->may_grow) || !add_changed(all, mark, logs))
                return false;
        }
    }
    for (size_t i = 0; i < logs->count; i++)
        link_log(cursor, logs->items[i]);
    return true;
}

static void keep_if_needed(struct cursor *cursor, struct log_file *file)
{
    struct mark *mark = file->mark;
    close_fd(&mark->fd);
    if (cursor->follows && !file->place.output && !file->archived &&
        (mark->may_grow || mark->waits))
        mark->fd = take_fd(&file->fd);
    if (mark->fd >= 0 && mark->is_nameless)
        cursor_search_in(cursor, NAMELESS_LOOK_MS);
    if (mark_is_done(mark)) {
        free(mark->windows);
        mark->windows = NULL;
    }
}

void cursor_end_round(struct cursor *cursor, struct logs *logs)
{
    for (size_t i = 0; i < logs->count; i++) {
        struct log *log = logs->items[i];
        struct log_marks *all = log->marks;
        for (size_t at = 0; at < log->files.count; at++)
            if (log->files.items[at].mark)
                keep_if_needed(cursor, &log->files.items[at]);
        size_t kept = 0;
        for (size_t at = 0; at < all->marks.count; at++) {
            struct mark *mark = all->marks.items[at];
            if (mark->place.output && mark_is_done(mark))
                mark_free(mark);
            else
                all->marks.items[kept++] = mark;
        }
        all->marks.count = kept;
        all->is_new = false;
        if (kept > 0 || all->sequences.count > 0)
            continue;
        clear_log(all);
        hash_remove_name(&cursor->logs, &all->key);
        free(all);
    }
}
