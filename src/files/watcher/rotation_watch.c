/* A rename is a rotation if the old name is a log's: files have been rotated from it before, the
 * new name is made from it, or another file takes it. A copy is one if its original is truncated
 * just after. Neither counts for a file that is not text, or that had a temporary name. */
#include "files/watcher/rotation_watch.h"

#include <inttypes.h>

#include "base/duration.h"
#include "base/hash.h"
#include "base/os/now.h"
#include "base/regex.h"
#include "base/text.h"
#include "files/completion/rotation.h"
#include "files/strategies/series_order.h"

enum { SAMPLE = 256, MOST_LIVE = 65536, MOST_WAITING = 4096, MOST_RECENT = 1024 };

/* A pending file, as it was last seen. */
struct live {
    struct named path;
    uint64_t file, sample;
    int64_t size;
};

/* A file that has been renamed. It waits here until its old name is taken. */
struct move {
    struct named to;
    char *from;
    uint64_t file; /* in `vacated`; in `moves`, the passes that it has waited */
};

struct recent {
    char *path;
    struct live was;   /* for a truncation that was seen */
    bool is_suspected; /* a truncation that was not */
    int64_t time, real_ns;
    unsigned passes; /* that a truncation has waited */
};

struct recents {
    struct recent *items;
    size_t count, capacity;
};

struct rotation_watch {
    struct rotations *rotations;
    int source;
    struct hash live, moves;
    struct hash vacated; /* paths that a move has left, each a struct move that is named after it */
    struct recents written, truncated;
    struct strings changed;
};

struct rotation_watch *rotation_watch_new(struct rotations *rotations, int source)
{
    struct rotation_watch *watch = NEW(struct rotation_watch);
    *watch = (struct rotation_watch){.rotations = rotations, .source = source};
    return watch;
}

static void drop_move(struct hash *table, struct move *move)
{
    if (!move)
        return;
    hash_remove_name(table, &move->to);
    free(move->from);
    free(move);
}

static struct move *add_move(struct hash *table, const char *key, const char *other)
{
    struct move *move = NEW(struct move);
    move->from = xstrdup(other);
    drop_move(table, hash_find_name(table, key));
    hash_insert_name(table, &move->to, key);
    return move;
}

static void drop_moves(struct hash *table)
{
    HASH_EACH (struct move, move, table)
        drop_move(table, move);
    hash_free(table);
}

static void drop_older(struct recents *recents, int64_t time)
{
    size_t kept = 0;
    for (size_t i = 0; i < recents->count; i++) {
        if (recents->items[i].time >= time)
            recents->items[kept++] = recents->items[i];
        else
            free(recents->items[i].path);
    }
    recents->count = kept;
}

void rotation_watch_free(struct rotation_watch *watch)
{
    hash_free_named(&watch->live);
    drop_moves(&watch->moves);
    drop_moves(&watch->vacated);
    drop_older(&watch->written, NEVER);
    drop_older(&watch->truncated, NEVER);
    free(watch->written.items);
    free(watch->truncated.items);
    strings_free(&watch->changed);
    free(watch);
}

/* No path starts with a slash. */
static char *key_of_file(uint64_t file)
{
    return xasprintf("/%" PRIx64, file);
}

void rotation_watch_left(struct rotation_watch *watch, const char *from)
{
    const struct live *live = hash_find_name(&watch->live, from);
    AUTO_FREE char *key = live ? key_of_file(live->file) : NULL;
    if (key && watch->moves.count < MOST_WAITING)
        (void)add_move(&watch->moves, key, from);
}

void rotation_watch_renamed(struct rotation_watch *watch, const char *from, const char *to)
{
    struct move *earlier = hash_find_name(&watch->moves, from);
    AUTO_FREE char *first = xstrdup(earlier ? earlier->from : from);
    drop_move(&watch->moves, earlier);
    if (watch->moves.count < MOST_WAITING)
        (void)add_move(&watch->moves, to, first);
}

/* What a program writes under such a name, it then renames to publish it. */
static bool is_draft(const char *old_name, const char *name)
{
    return *old_name == '.' || is_temporary(old_name) || text_starts_with(old_name, name) ||
           regex_matches_once(
               "(?i)te?mp.*|.*[._-](?:te?mp|part|partial|new|swp|upload)(?:[._-].*)?",
               slice_of(old_name), NULL);
}

/* A hash of both ends of its first `size` bytes. Many logs start alike. */
static uint64_t sample_of(const struct source_file *file, int64_t size)
{
    char bytes[2][SAMPLE] = {{0}};
    const int64_t length = MIN(size, (int64_t)SAMPLE);
    AUTO_CLOSE int fd = size > 0 ? source_file_open(file) : -1;
    const bool is_read = fd >= 0 && pread_all(fd, bytes[0], (size_t)length, 0) == length &&
                         pread_all(fd, bytes[1], (size_t)length, size - length) == length;
    return is_read ? hash_bytes(bytes, sizeof bytes) | 1 : 0;
}

static void note_rotation(struct rotation_watch *watch, const struct source_file *file,
                          enum history_kind kind, const char *log)
{
    rotations_note(watch->rotations, file, kind, log);
    strings_add(&watch->changed, file->path);
}

static bool is_taken_over(const struct rotation_watch *watch, const char *path,
                          const struct source_file *file)
{
    AUTO_SOURCE_FILE struct source_file next;
    return source_file_find(watch->source, path, &next) == 0 &&
           !file_id_equals(next.status.id, file->status.id) &&
           rights_speaks_for(next.status.stat.st_uid, file->status.stat.st_uid, next.directory);
}

/* app.log.1 becomes app.log.2, and both are of app.log. */
static char *log_of_move(const char *from, const char *to)
{
    const char *old_name = path_name(from);
    const bool had_suffix =
        rotation_suspected(old_name).kind != ROTATION_NONE && is_same_log(path_name(to), old_name);
    return had_suffix ? log_path(from) : xstrdup(from);
}

static bool is_renumbered(const char *old_name, const char *name)
{
    return rotation_suspected(old_name).kind == ROTATION_NUMBER &&
           rotation_suspected(name).kind == ROTATION_NUMBER && is_same_log(name, old_name) &&
           strverscmp(name, old_name) > 0;
}

static void follow_move(struct rotation_watch *watch, const struct source_file *file,
                        const char *from)
{
    const char *name = path_name(file->path);
    const char *old_name = path_name(from);
    const bool keeps_name = text_equals(name, old_name);
    if (text_equals(from, file->path) || (!keeps_name && is_draft(old_name, name)) ||
        is_temporary(old_name) || !file_is_text(file->directory, name))
        return;
    AUTO_FREE char *log = log_of_move(from, file->path);
    if (rotations_is_log(watch->rotations, from) || is_taken_over(watch, from, file) ||
        is_renumbered(old_name, name) ||
        (name_is_rotated_from(name, old_name) &&
         rotation_suspected(old_name).kind == ROTATION_NONE))
        rotations_note(watch->rotations, file, HISTORY_RENAMED, log);
    else if (watch->vacated.count < MOST_WAITING)
        add_move(&watch->vacated, from, file->path)->file = file_id_lasting_hash(file->status.id);
}

/* The logger has come back to its name. */
static void follow_return(struct rotation_watch *watch, const struct source_file *file)
{
    struct move *move = hash_find_name(&watch->vacated, file->path);
    AUTO_SOURCE_FILE struct source_file old = {.directory = -1, .fd = -1};
    if (move && source_file_find(watch->source, move->from, &old) == 0 &&
        file_id_lasting_hash(old.status.id) == move->file &&
        is_taken_over(watch, file->path, &old)) {
        AUTO_FREE char *log = log_of_move(file->path, old.path);
        note_rotation(watch, &old, HISTORY_RENAMED, log);
    }
    drop_move(&watch->vacated, move);
}

/* Its new name may have been compressed away before it was looked at, or be in a directory that was
 * not watched yet. */
static const struct move *find_hidden_move(const struct rotation_watch *watch,
                                           const struct source_file *file)
{
    if (watch->moves.count == 0)
        return NULL;
    AUTO_FREE char *plain = xmemdup(file->path, rotation_of(file->path).plain);
    AUTO_FREE char *key = key_of_file(file_id_lasting_hash(file->status.id));
    const struct move *move = hash_find_name(&watch->moves, plain);
    return move ? move : hash_find_name(&watch->moves, key);
}

static void add_recent(struct recents *recents, const char *path, struct recent recent)
{
    if (recents->count == MOST_RECENT)
        drop_older(recents, recents->items[MOST_RECENT / 2].time + 1);
    recent.path = xstrdup(path);
    recent.time = monotonic_ms();
    recent.real_ns = real_ns();
    ARRAY_PUSH(recents, recent);
}

void rotation_watch_before(struct rotation_watch *watch, const struct source_file *file)
{
    struct move *move = hash_find_name(&watch->moves, file->path);
    const struct move *origin = move ? move : find_hidden_move(watch, file);
    const struct history history = rotations_look(watch->rotations, file);
    AUTO_FREE char *log = history.log;
    const bool is_back = log && history.kind != HISTORY_COUNTED &&
                         rotations_is_log(watch->rotations, file->path) &&
                         text_equals(log, file->path);
    if (log)
        rotations_note(watch->rotations, file,
                       is_back                                   ? HISTORY_NONE
                       : move && history.kind == HISTORY_COUNTED ? HISTORY_RENAMED
                                                                 : history.kind,
                       log);
    else if (origin)
        follow_move(watch, file, origin->from);
    /* It makes way for the next copy, and the log may be truncated and written again unseen. */
    if (move && history.kind == HISTORY_COPIED &&
        is_renumbered(path_name(move->from), path_name(file->path)))
        add_recent(&watch->truncated, log, (struct recent){.is_suspected = true});
    drop_move(&watch->moves, move);
    follow_return(watch, file);
}

static void follow_content(struct rotation_watch *watch, const struct source_file *file,
                           enum activity activity)
{
    const struct stat *status = &file->status.stat;
    struct live now = {.file = file_id_lasting_hash(file->status.id), .size = status->st_size};
    struct live *live = hash_find_name(&watch->live, file->path);
    const bool is_known = live && live->file == now.file;
    if (is_known && activity != ACTIVITY_MODIFY && live->size == now.size)
        return;
    const bool is_truncated = is_known && sample_of(file, live->size) != live->sample;
    /* It may have been written and truncated since the last look. */
    const bool is_empty = activity == ACTIVITY_MODIFY && now.size == 0;
    if (is_truncated || is_empty)
        add_recent(&watch->truncated, file->path, (struct recent){.was = is_known ? *live : now});
    if (!live && watch->live.count >= MOST_LIVE)
        return;
    if (!live) {
        live = NEW(struct live);
        hash_insert_name(&watch->live, &live->path, file->path);
    }
    live->sample = sample_of(file, now.size);
    live->file = now.file;
    live->size = now.size;
}

void rotation_watch_after(struct rotation_watch *watch, const struct source_file *file,
                          const struct judgement *judgement, enum activity activity)
{
    const struct history history = rotations_look(watch->rotations, file);
    AUTO_FREE char *log = history.log;
    if (!log && judgement->numbering == NUMBER_COUNTS_UP) {
        AUTO_FREE char *series = log_path(file->path);
        rotations_note(watch->rotations, file, HISTORY_COUNTED, series);
    }
    if (log && history.kind != HISTORY_COUNTED)
        return;
    /* A copy is made in one go, so only a young file can be one. In a new directory its writes go
     * unseen. */
    const int64_t born = file->status.id.birth_ns;
    const int64_t age = born ? (real_ns() - born) / NS_PER_MS : MINUTE;
    if (file->status.stat.st_size > 0 &&
        age < (activity >= ACTIVITY_WRITE ? 10 * MINUTE : COPY_TIME))
        add_recent(&watch->written, file->path, (struct recent){0});
    if (judgement->verdict.state == SETTLEFS_PENDING)
        follow_content(watch, file, activity);
    else
        rotation_watch_lost(watch, file->path);
}

void rotation_watch_lost(struct rotation_watch *watch, const char *path)
{
    struct live *live = hash_find_name(&watch->live, path);
    if (!live)
        return;
    hash_remove_name(&watch->live, &live->path);
    free(live);
}

/* For when nothing was seen of the log's bytes. A log that is made with O_TRUNC looks truncated
 * too, and other logs have such names. */
static bool is_named_as_copy(const struct source_file *copy, const struct source_file *log)
{
    AUTO_FREE char *directory = path_directory(copy->path);
    const char *name = path_name(copy->path);
    return copy->status.id.birth_ns > log->status.id.birth_ns &&
           name_is_rotated_from(name, path_name(log->path)) &&
           (path_is_beside(copy->path, log->path) ||
            (path_is_beside(directory, log->path) &&
             rotation_suspected(name).kind == ROTATION_NUMBER));
}

static bool is_copy_of(const struct rotation_watch *watch, const struct source_file *copy,
                       const struct recent *truncation)
{
    const struct live *was = &truncation->was;
    const int64_t size = copy->status.stat.st_size;
    AUTO_SOURCE_FILE struct source_file log;
    if (source_file_find(watch->source, truncation->path, &log) < 0 || size < was->size ||
        copy->status.id.birth_ns < log.status.id.birth_ns ||
        !rights_speaks_for(log.status.stat.st_uid, copy->status.stat.st_uid, copy->directory))
        return false;
    const bool is_named = is_named_as_copy(copy, &log);
    if (!was->sample)
        return is_named &&
               (!truncation->is_suspected || sample_of(&log, size) != sample_of(copy, size));
    /* A few bytes may be a heading that other logs have too. */
    return sample_of(copy, was->size) == was->sample &&
           (is_named || ((was->size >= SAMPLE || size == was->size ||
                          name_is_rotated_from(path_name(copy->path), path_name(log.path))) &&
                         file_is_text(copy->directory, path_name(copy->path))));
}

/* The log may have been copied and truncated again before it was looked at. */
static void find_later_copies(struct rotation_watch *watch, const char *path,
                              const struct source_file *first)
{
    AUTO_SOURCE_FILE struct source_file log;
    if (source_file_find(watch->source, path, &log) < 0)
        return;
    for (size_t i = 0; i < watch->written.count; i++) {
        const char *other = watch->written.items[i].path;
        AUTO_SOURCE_FILE struct source_file copy = {.directory = -1, .fd = -1};
        if (!text_equals(other, first->path) && path_is_beside(other, first->path) &&
            is_renumbered(path_name(other), path_name(first->path)) &&
            source_file_find(watch->source, other, &copy) == 0 &&
            copy.status.id.birth_ns >= timespec_ns(first->status.stat.st_mtim) &&
            copy.status.stat.st_uid == first->status.stat.st_uid && is_named_as_copy(&copy, &log))
            note_rotation(watch, &copy, HISTORY_COPIED, path);
    }
}

enum copy_search { NO_COPY, COPY_FOUND, COPY_IS_OPEN };

/* logrotate has written its copy before it truncates, but closes it only afterwards. */
static enum copy_search find_copy(struct rotation_watch *watch, const struct recent *truncation)
{
    enum copy_search result = NO_COPY;
    for (size_t i = watch->written.count; i-- > 0;) {
        const char *path = watch->written.items[i].path;
        AUTO_SOURCE_FILE struct source_file copy = {.directory = -1, .fd = -1};
        if (text_equals(path, truncation->path) || rotations_is_log(watch->rotations, path) ||
            (i + 1 < watch->written.count && text_equals(path, watch->written.items[i + 1].path)) ||
            source_file_find(watch->source, path, &copy) < 0 ||
            !is_copy_of(watch, &copy, truncation))
            continue;
        const struct history history = rotations_look(watch->rotations, &copy);
        free(history.log);
        if (history.kind == HISTORY_COPIED || history.kind == HISTORY_RENAMED)
            continue;
        const bool is_open = source_file_has_writer(&copy);
        if (!truncation->is_suspected && (is_open || truncation->passes > 1) &&
            timespec_ns(copy.status.stat.st_mtim) > truncation->real_ns)
            continue;
        result = COPY_IS_OPEN;
        if (is_open)
            continue;
        note_rotation(watch, &copy, HISTORY_COPIED, truncation->path);
        find_later_copies(watch, truncation->path, &copy);
        return COPY_FOUND;
    }
    return result;
}

void rotation_watch_end_pass(struct rotation_watch *watch, bool whole, struct strings *changed)
{
    drop_older(&watch->written, monotonic_ms() - COPY_TIME);
    /* Its copy is written first, so a truncation waits one pass more, or for that copy's close. */
    for (size_t i = 0; i < watch->truncated.count; i++) {
        struct recent *truncation = &watch->truncated.items[i];
        const enum copy_search search = find_copy(watch, truncation);
        const bool is_hopeless = search == NO_COPY || monotonic_ms() - truncation->time > COPY_TIME;
        if (search == COPY_FOUND || (is_hopeless && truncation->passes > 0))
            truncation->time = 0;
        truncation->passes++;
    }
    drop_older(&watch->truncated, 1);
    /* What was renamed once more, or into a directory that is new, is seen in the next pass. */
    HASH_EACH (struct move, move, &watch->moves)
        if (move->file++ > 0)
            drop_move(&watch->moves, move);
    if (watch->vacated.count == MOST_WAITING)
        drop_moves(&watch->vacated);
    rotations_settle(watch->rotations, whole);
    *changed = watch->changed;
    watch->changed = (struct strings){0};
}
