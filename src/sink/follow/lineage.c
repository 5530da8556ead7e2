#include "sink/follow/lineage.h"

#include <unistd.h>

#include "base/os/now.h"
#include "base/os/rights.h"
#include "base/text.h"
#include "base/time/clock.h"
#include "base/time/timespec.h"
#include "files/catalog/source_file.h"
#include "files/strategies/series_order.h"
#include "sink/stream/contents.h"

#define GONE_ARE_KEPT_NS (30 * DAY * NS_PER_MS)
/* Between the end of a copy and the last write that its original got before the truncation. */
#define COPY_LAG_NS (MINUTE * NS_PER_MS)

enum { TELLING_SIZE = 4096 }; /* more than a header or a banner has */

/* --- Whether a new file came from a known one --- */

enum fate { STILL_THERE, TRUNCATED, AWAY };

struct pair {
    const struct followed_file *file;
    struct log_text *text;
    const struct followed_row *known;
    enum fate fate;
    bool is_contained;  /* all of the new one is in the known one, as that is now */
    bool has_successor; /* a later file has had all that the known one had */
};

static int open_path(const struct lineage *lineage, const char *path, struct file_status *status)
{
    AUTO_SOURCE_FILE struct source_file file;
    int result = source_file_find(lineage->source, path, &file);
    *status = file.status;
    return result < 0 ? result : source_file_open(&file);
}

static int find_fate(const struct lineage *lineage, struct pair *pair)
{
    const struct followed_row *known = pair->known;
    struct file_status status;
    pair->fate = known->identity ? AWAY : TRUNCATED;
    AUTO_CLOSE int fd = known->identity ? open_path(lineage, known->path, &status) : -ENOENT;
    if (fd < 0 || file_id_lasting_hash(status.id) != known->identity)
        return fd >= 0 || is_not_there(fd) ? 0 : fd;
    pair->fate = STILL_THERE;
    if (known->is_packed)
        return 0;
    AUTO_LOG_TEXT struct log_text text = {0};
    int result = log_text_open(&text, fd, lineage->interrupts);
    /* In this order, so that a truncation in between is seen. */
    if (result < 0 || (result = log_text_holds(&text, &pair->text->end)) < 0)
        return result;
    pair->is_contained = result;
    if ((result = log_text_holds(&text, &known->end)) == 0)
        pair->fate = TRUNCATED;
    return MIN(result, 0);
}

/* Some programs keep only the seconds. */
static bool is_same_time(int64_t a, int64_t b)
{
    return a == b || (a / NS_PER_SECOND == b / NS_PER_SECOND &&
                      (a % NS_PER_SECOND == 0 || b % NS_PER_SECOND == 0));
}

static size_t stem_length(const char *path)
{
    return strlen(path) - strlen(packing_extension(packing_of_name(path)));
}

static bool has_same_stem(const char *a, const char *b)
{
    return stem_length(a) == stem_length(b) && memcmp(a, b, stem_length(a)) == 0;
}

/* A log keeps its name when it is rotated into another directory. */
static bool is_named_alike(const struct pair *pair)
{
    return text_equals(path_name(pair->file->log), path_name(pair->known->log));
}

static int64_t modified_ns(const struct pair *pair)
{
    return timespec_ns(pair->text->status.stat.st_mtim);
}

/* Packed, unpacked, moved or restored. */
static bool is_twin(const struct pair *pair)
{
    const struct followed_row *known = pair->known;
    const struct log_text *text = pair->text;
    if (known->end.offset != text->end.offset || known->end.tail != text->end.tail)
        return false;
    const bool keeps_time = is_same_time(modified_ns(pair), known->modified_ns);
    const bool is_repacked = known->is_packed != text->is_packed;
    if (pair->fate == AWAY && keeps_time)
        return is_repacked || is_named_alike(pair) || text->end.offset >= TELLING_SIZE;
    if (is_repacked && keeps_time)
        return is_named_alike(pair);
    /* Read only once it had been packed and removed, and perhaps renamed unseen before. */
    if (is_repacked && known->is_packed && text->status.stat.st_nlink == 0 &&
        text->end.offset >= TELLING_SIZE && known->modified_ns >= modified_ns(pair) &&
        known->modified_ns - modified_ns(pair) <= COPY_LAG_NS)
        return true;
    /* Yesterday's file may have the name that today's is about to get. */
    return is_repacked && pair->fate == STILL_THERE &&
           has_same_stem(pair->file->path, known->path) &&
           (text->is_packed ? modified_ns(pair) >= known->modified_ns
                            : text->end.offset >= TELLING_SIZE);
}

static bool is_copy_of_live_log(const struct lineage *lineage, const struct pair *pair)
{
    const struct followed_row *known = pair->known;
    const struct file_status *status = &pair->text->status;
    if (!pair->is_contained || !text_equals(known->path, known->log) ||
        modified_ns(pair) < known->end.id.birth_ns || status->id.birth_ns < known->end.id.birth_ns)
        return false;
    if (text_equals(pair->file->log, known->log))
        return true;
    AUTO_CLOSE int own_log = open_beneath(lineage->source, pair->file->log, O_PATH);
    return own_log < 0 && is_named_alike(pair);
}

/* Its original went on under a writer that never let go, or until it was truncated. */
static bool is_earlier_copy(const struct pair *pair)
{
    const struct followed_row *known = pair->known;
    if (pair->fate == TRUNCATED)
        return is_named_alike(pair) && llabs(modified_ns(pair) - known->modified_ns) <= COPY_LAG_NS;
    return pair->text->is_packed && is_named_alike(pair) &&
           modified_ns(pair) >= MAX(known->end.id.birth_ns, known->modified_ns - DAY * NS_PER_MS) &&
           modified_ns(pair) <= known->modified_ns + NS_PER_SECOND;
}

static bool is_packed_start(const struct pair *pair)
{
    return pair->is_contained && pair->text->is_packed && !pair->has_successor &&
           has_same_stem(pair->file->path, pair->known->path) && is_earlier_copy(pair);
}

/* 1 if it did, and else 0. */
static int came_from(const struct lineage *lineage, struct pair *pair)
{
    const struct followed_row *known = pair->known;
    struct log_text *text = pair->text;
    const uid_t owner = text->status.stat.st_uid;
    if (owner != known->owner && !rights_is_trusted(owner) && !rights_is_trusted(known->owner))
        return 0;
    int result = find_fate(lineage, pair);
    if (result < 0 || is_twin(pair))
        return result < 0 ? result : 1;
    const bool is_live = text_equals(pair->file->path, pair->file->log);
    const bool is_telling = known->text.end.offset >= TELLING_SIZE;
    if (known->is_packed || (pair->has_successor && pair->fate != STILL_THERE))
        return 0;
    if (pair->fate == STILL_THERE)
        return !is_live && (is_copy_of_live_log(lineage, pair) || is_packed_start(pair));
    if (text->end.offset < known->text.end.offset) /* what came after the copy is lost to it */
        return !is_live && is_earlier_copy(pair);
    bool is_likely = false;
    if (is_live) /* replaced by a longer one, as by rsync */
        is_likely = pair->fate == AWAY && is_telling && text_equals(known->path, pair->file->path);
    else if (is_telling || text->is_packed)
        is_likely = is_named_alike(pair) || (is_telling && text->is_packed);
    else if (pair->fate == TRUNCATED)
        is_likely =
            is_named_alike(pair) && (!known->gone_ns || modified_ns(pair) <= known->gone_ns);
    else
        is_likely = text_equals(known->path, pair->file->log);
    return is_likely ? log_text_holds(text, &known->text.end) : 0;
}

/* A packed file comes after a plain one, whichever was seen first: a held copy is seen late. */
static bool has_successor(const struct followed_rows *alike, const struct followed_row *known)
{
    for (size_t i = 0; i < alike->count; i++) {
        const struct followed_row *other = &alike->items[i];
        if (other->text.id == known->text.id && other->end.offset >= known->end.offset &&
            (other->id > known->id || (other->is_packed && !known->is_packed)))
            return true;
    }
    return false;
}

/* app.1.log passes for a log of its own until the watcher has seen app.log truncated. */
static bool may_be_early_copy(const struct followed_file *file, const struct followed_row *known)
{
    return text_equals(file->path, file->log) && text_equals(known->path, known->log) &&
           path_is_beside(file->path, known->log) &&
           name_is_rotated_from(path_name(file->path), path_name(known->log));
}

/* As came_from. A short one may be another log with the same banner, so it gives EINPROGRESS for as
 * long as the watcher could still find that it is a copy. */
static int came_from_early(const struct lineage *lineage, struct pair pair)
{
    const bool is_short = pair.text->end.offset < TELLING_SIZE;
    if (is_short &&
        (pair.file->is_finished || llabs(real_ms() - modified_ns(&pair) / NS_PER_MS) > COPY_TIME))
        return came_from(lineage, &pair);
    struct followed_file taken = *pair.file;
    taken.log = pair.known->log;
    pair.file = &taken;
    const int result = came_from(lineage, &pair);
    return result > 0 && is_short ? -EINPROGRESS : result;
}

/* Gives `row` the text of the file that this one came from, if any. Its own log goes first. */
static int find_origin(const struct lineage *lineage, const struct followed_file *file,
                       struct log_text *text, struct followed_row *row)
{
    AUTO_FOLLOWED_ROWS struct followed_rows alike = {0};
    int result =
        followed_rows_alike(lineage->database, lineage->consumer, log_text_head(text), &alike);
    for (size_t i = 0; result == 0 && i < 2 * alike.count; i++) {
        struct followed_row *known = &alike.items[i < alike.count ? i : i - alike.count];
        if (known->id == row->id || text_equals(known->log, file->log) != (i < alike.count))
            continue;
        struct pair pair = {.file = file,
                            .text = text,
                            .known = known,
                            .has_successor = has_successor(&alike, known)};
        result = may_be_early_copy(file, known) ? came_from_early(lineage, pair)
                                                : came_from(lineage, &pair);
        if (result > 0) {
            row->text = known->text;
            known->text = (struct text_row){0};
        }
    }
    return MIN(result, 0);
}

/* --- Keeping a file's row true --- */

/* 1 if it still holds the row's text. Otherwise the row is left with none. */
static int check_known(const struct lineage *lineage, struct log_text *text,
                       struct followed_row *row)
{
    int result = log_text_holds(text, &row->end);
    if (result == 0) { /* the row stays behind, for a copy to be known by */
        result = followed_row_note_gone(lineage->database, row->id, 0, real_ns());
        followed_row_free(row);
        return result;
    }
    if (result < 0 || text->end.offset == row->end.offset)
        return result;
    /* It has grown, and another file may have taken the text further in another way. */
    if (row->end.offset >= row->text.end.offset ||
        (text->end.offset >= row->text.end.offset &&
         (result = log_text_holds(text, &row->text.end)) != 0))
        return result;
    const int64_t id = row->id;
    followed_row_free(row);
    row->id = id;
    return 0;
}

static int save(const struct lineage *lineage, const struct followed_file *file,
                const struct log_text *text, struct followed_row *row)
{
    if (!row->text.id)
        replace_string(&row->text.log, file->log);
    if (text->end.offset > row->text.end.offset) {
        const struct slice head = log_text_head(text);
        row->text.end = text->end;
        row->text.head.size = 0;
        buffer_add(&row->text.head, head.data, head.size);
    }
    replace_string(&row->path, file->path);
    replace_string(&row->log, file->log);
    row->identity = file_id_lasting_hash(text->status.id);
    row->version = source_file_version(&text->status);
    row->owner = text->status.stat.st_uid;
    row->modified_ns = timespec_ns(text->status.stat.st_mtim);
    row->end = text->end;
    row->is_packed = text->is_packed;
    return followed_row_save(lineage->database, lineage->consumer, row);
}

/* 1 if it has something to route, and no text yet. */
static int examine(const struct lineage *lineage, const struct followed_file *file,
                   struct log_text *text, struct followed_row *row)
{
    int result = log_text_measure(text);
    /* Or a power cut could take back what is routed, or the truncation that is noted. */
    if (result == 0 && fdatasync(file->fd) < 0 && errno != EINVAL && errno != EROFS)
        result = last_error();
    if (result == 0 && row->id && (result = check_known(lineage, text, row)) > 0)
        return save(lineage, file, text, row);
    if (result < 0)
        return result;
    const struct slice head = log_text_head(text);
    if (head.size > 0 && starts_as_binary(head))
        return FAIL(&text->cause, -EILSEQ,
                    "it holds NUL bytes, as binary files and UTF-16 with no BOM do");
    return head.size > 0 && (file->is_finished || head.size == POSITION_WINDOW ||
                             memchr(head.data, '\n', head.size));
}

static int enrol(const struct lineage *lineage, const struct followed_file *file,
                 struct log_text *text, struct followed_row *row)
{
    int result = find_origin(lineage, file, text, row);
    if (result < 0 || (!row->text.id && !row->id && file->needs_origin))
        return result;
    return save(lineage, file, text, row);
}

/* A copy may be seen before its original, which must then be known first. */
static int trace_original(const struct lineage *lineage, const char *path,
                          const struct followed_file *copy, const struct log_text *copied)
{
    struct file_status status;
    AUTO_CLOSE int fd = open_path(lineage, path, &status);
    if (fd < 0 || file_id_equals(status.id, copied->status.id))
        return 0;
    AUTO_FOLLOWED_ROW struct followed_row row = {0};
    AUTO_LOG_TEXT struct log_text text = {0};
    int result = log_text_open(&text, fd, lineage->interrupts);
    if (result < 0 || text.is_packed || (result = log_text_holds(&text, &copied->end)) <= 0)
        return result == -EILSEQ ? 0 : result;
    const struct followed_file file = {fd, path, copy->log, copy->is_finished, false};
    result = followed_row_find(lineage->database, lineage->consumer,
                               file_id_lasting_hash(status.id), &row);
    if (result == 0)
        result = examine(lineage, &file, &text, &row);
    return result > 0 ? enrol(lineage, &file, &text, &row) : result;
}

int lineage_trace(const struct lineage *lineage, const struct followed_file *file,
                  struct log_text *text, struct followed_row *row)
{
    int result = examine(lineage, file, text, row);
    if (result <= 0)
        return result;
    AUTO_FREE char *stem = xmemdup(file->path, stem_length(file->path));
    result = trace_original(lineage, file->log, file, text);
    if (result == 0 && text->is_packed)
        result = trace_original(lineage, stem, file, text);
    return result < 0 ? result : enrol(lineage, file, text, row);
}

/* One that has only been renamed is present again as soon as it is traced. */
static int note_if_gone(const struct lineage *lineage, const struct followed_row *row)
{
    AUTO_SOURCE_FILE struct source_file file;
    int result = source_file_find(lineage->source, row->path, &file);
    const bool is_gone =
        result == 0 ? file_id_lasting_hash(file.status.id) != row->identity : is_not_there(result);
    return is_gone ? followed_row_note_gone(lineage->database, row->id, row->identity, real_ns())
                   : 0;
}

int lineage_prune(const struct lineage *lineage)
{
    for (int64_t after = 0; !*lineage->interrupts;) {
        AUTO_FOLLOWED_ROWS struct followed_rows rows = {0};
        int result = followed_rows_present(lineage->database, lineage->consumer, after, &rows);
        for (size_t i = 0; result == 0 && i < rows.count; i++)
            result = note_if_gone(lineage, &rows.items[i]);
        if (result < 0)
            return result;
        if (rows.count == 0)
            return followed_rows_forget(lineage->database, lineage->consumer,
                                        real_ns() - GONE_ARE_KEPT_NS);
        after = rows.items[rows.count - 1].id;
    }
    return 0;
}
