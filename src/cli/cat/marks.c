#include "cli/cat/marks.h"

#include <unistd.h>

#include "base/os/log.h"
#include "base/os/now.h"
#include "base/text.h"
#include "base/time/timespec.h"
#include "files/completion/rotation.h"

/* By which a copy's time can be before that of its original's last write. */
#define COPY_LAG_NS (MINUTE * NS_PER_MS)
#define NAMELESS_PATIENCE_NS (5 * NS_PER_SECOND) /* for a writer to notice */

struct mark *mark_new(void)
{
    struct mark *mark = NEW(struct mark);
    *mark = (struct mark){.read = {.knows_bytes = true, .time = NEVER}, .size = -1, .fd = -1};
    return mark;
}

void mark_free(struct mark *mark)
{
    close_fd(&mark->fd);
    free(mark->windows);
    free(mark->path);
    free(mark);
}

static int64_t modified_ns(const struct log_file *file)
{
    return timespec_ns(file->status.stat.st_mtim);
}

static ssize_t read_stored(void *file, void *bytes, size_t size, int64_t offset)
{
    return log_file_read(file, bytes, size, offset, &(struct error){0});
}

static enum position_fit fit_of(const struct position *position, struct log_file *file,
                                struct position_windows *windows)
{
    AUTO_UNPACKED struct unpacked *text =
        unpacked_new(read_stored, file, file->status.stat.st_size);
    enum position_fit fit = POSITION_FOREIGN;
    return position_check(position, text, &fit, windows, &(struct error){0}) < 0 ? POSITION_FOREIGN
                                                                                 : fit;
}

bool mark_holds(struct mark *mark, struct log_file *file)
{
    if (!mark->read.knows_bytes)
        return true;
    mark->windows = mark->windows ? mark->windows : NEW(struct position_windows);
    mark->is_checked = fit_of(&mark->read.position, file, mark->windows) == POSITION_FITS;
    return mark->is_checked;
}

/* --- Ways to know a file again, the surest first --- */

/* Not every kernel passes a birth time through a mount. */
static bool has_its_inode(const struct mark *mark, const struct log_file *file)
{
    const struct file_id own = mark->read.position.id;
    const struct file_id id = file->status.id;
    return id.inode && id.inode == own.inode &&
           (!id.birth_ns || !own.birth_ns || id.birth_ns == own.birth_ns);
}

static bool is_same_file(struct mark *mark, struct log_file *file)
{
    return mark->read.position.offset > 0 && has_its_inode(mark, file) &&
           ((mark->read.is_at_end && mark->modified_ns == modified_ns(file) &&
             mark->size == file->status.stat.st_size) ||
            mark_holds(mark, file));
}

/* Compressing and archiving keep the time, which spares fetching it. */
static bool has_same_time(struct mark *mark, struct log_file *file)
{
    const struct position *own = &mark->read.position;
    const struct position head = {
        .offset = MIN(own->offset, (int64_t)POSITION_WINDOW), .head = own->head, .tail = own->head};
    if (mark->modified_ns != modified_ns(file) || mark->size <= 0 || has_its_inode(mark, file))
        return false;
    return file->fd < 0 || !mark->read.knows_bytes ||
           (mark_is_done(mark) ? fit_of(&head, file, NULL) == POSITION_FITS
                               : mark_holds(mark, file));
}

static bool may_be_copy(const struct mark *mark, const struct log_file *file)
{
    return mark->read.knows_bytes && mark->read.position.offset > 0 &&
           modified_ns(file) >= mark->modified_ns - COPY_LAG_NS;
}

/* A few bytes say little, since a quiet log has the same on many days. */
static bool has_same_bytes(struct mark *mark, struct log_file *file)
{
    const int64_t offset = mark->read.position.offset;
    const bool is_now_packed = mark->size == offset && packing_of_name(file->path) != PACKING_NONE;
    return may_be_copy(mark, file) &&
           (offset >= POSITION_WINDOW ||
            (!file->may_grow && (!mark_is_done(mark) || is_now_packed))) &&
           mark_holds(mark, file);
}

static bool is_short_start(const struct mark *mark, struct log_file *file)
{
    AUTO_UNPACKED struct unpacked *text =
        unpacked_new(read_stored, file, file->status.stat.st_size);
    char start[POSITION_WINDOW];
    const ssize_t size = unpacked_read(text, start, sizeof start, 0, &(struct error){0});
    return size > 0 && size < MIN(mark->read.position.offset, (int64_t)POSITION_WINDOW) &&
           mark->windows && memcmp(start, mark->windows->head, (size_t)size) == 0;
}

/* logrotate copied it, and the lines that came before the truncation were printed too. */
static bool is_earlier_copy(struct mark *mark, struct log_file *file)
{
    return may_be_copy(mark, file) && mark->may_grow && !file->may_grow &&
           modified_ns(file) <= mark->modified_ns + NS_PER_SECOND &&
           (fit_of(&mark->read.position, file, NULL) == POSITION_BEYOND ||
            is_short_start(mark, file));
}

static bool is_same_unread(struct mark *mark, struct log_file *file)
{
    return mark->read.position.offset == 0 && has_its_inode(mark, file);
}

static struct log_file file_of_descriptor(const struct mark *mark)
{
    struct log_file file = {.path = mark->path, .fd = mark->fd};
    if (file.fd >= 0 && file_status_afresh(file.fd, &file.status) < 0)
        file.fd = -1;
    return file;
}

/* It was empty at the last look, and has since been written, compressed and removed. */
static bool is_copy_of_unread(struct mark *mark, struct log_file *file)
{
    struct log_file own = file_of_descriptor(mark);
    if (own.fd < 0 || own.status.stat.st_size == 0 || mark->read.position.offset > 0)
        return false;
    AUTO_UNPACKED struct unpacked *text = unpacked_of_fd(own.fd, own.status.stat.st_size);
    struct position end;
    return position_take(text, own.status.id, own.status.stat.st_size, &end, NULL,
                         &(struct error){0}) == 0 &&
           fit_of(&end, file, NULL) == POSITION_FITS;
}

static bool is_plain(const struct mark *mark)
{
    return !mark->place.output;
}

static void match_by(struct log *log, bool (*is_its)(struct mark *mark, struct log_file *file))
{
    const struct log_marks *all = log->marks;
    for (size_t i = 0; i < all->marks.count; i++) {
        struct mark *mark = all->marks.items[i];
        for (size_t at = 0; is_plain(mark) && !mark->is_found && at < log->files.count; at++) {
            struct log_file *file = &log->files.items[at];
            mark->is_found = !file->mark && !file->place.output && is_its(mark, file);
            file->mark = mark->is_found ? mark : file->mark;
            file->is_printed |= mark->is_found && is_its == is_earlier_copy;
        }
    }
}

/* --- What may be gone --- */

static bool is_new(const struct log *log, const struct log_file *file)
{
    return !file->mark && !file->place.output && modified_ns(file) > log->marks->passed_ns;
}

static bool is_still_open(struct mark *mark)
{
    struct log_file file = file_of_descriptor(mark);
    return file.fd >= 0 && mark_holds(mark, &file);
}

/* 0 for a live file, and negative if it has no number. */
static long number_of(const struct log *log, size_t index)
{
    const struct log_file *file = &log->files.items[index];
    const char *name = path_name(file->path);
    const struct rotation rotation = rotation_of(name);
    if (file->archived || rotation.kind == ROTATION_DATE)
        return -1;
    if (rotation.kind == ROTATION_NUMBER)
        return name[rotation.start] == '.' ? strtol(name + rotation.start + 1, NULL, 10) : -1;
    return text_equals(name, path_name(log->path)) ? 0 : -1;
}

/* As when app.log.3 is followed by app.log.1. Some loggers count upwards instead. */
static bool skips_a_number(const struct log *log)
{
    for (size_t i = 1; i < log->files.count; i++) {
        const long before = number_of(log, i - 1);
        const long own = number_of(log, i);
        if (before >= 0 && own > before)
            return false;
        if (own >= 0 && before > own + 1 && is_new(log, &log->files.items[i]))
            return true;
    }
    return false;
}

/* Files go oldest first, so while one that was seen is there, no later one is gone. */
static bool may_lack_records(const struct log *log)
{
    bool has_found = false;
    bool has_lost = false;
    bool has_open = false;
    for (size_t i = 0; i < log->marks->marks.count; i++) {
        struct mark *mark = log->marks->marks.items[i];
        has_found |= mark->is_found && is_plain(mark);
        if (mark->is_found || !is_plain(mark) || mark->size <= 0)
            continue;
        const bool is_open = is_still_open(mark);
        const bool was_begun = mark->read.position.offset > 0;
        has_open |= is_open;
        has_lost = true;
        if (!is_open && !mark_is_done(mark) && (was_begun || (!has_found && !mark->may_grow)))
            return true;
    }
    for (size_t i = 0; has_lost && !has_found && i < log->files.count; i++)
        if (is_new(log, &log->files.items[i]) && !(has_open && log->files.items[i].may_grow))
            return true;
    return has_found && skips_a_number(log);
}

bool marks_match(struct log *log)
{
    bool (*const ways[])(struct mark *, struct log_file *) = {is_same_file,   has_same_time,
                                                              has_same_bytes, is_earlier_copy,
                                                              is_same_unread, is_copy_of_unread};
    for (size_t i = 0; i < COUNT_OF(ways); i++)
        match_by(log, ways[i]);
    bool has_lost_open = false;
    for (size_t i = 0; i < log->marks->marks.count; i++) {
        const struct mark *mark = log->marks->marks.items[i];
        has_lost_open |= !mark->is_found && mark->fd >= 0 && !mark->is_nameless;
    }
    return !has_lost_open && !may_lack_records(log);
}

/* --- Going on --- */

static void pass_over(struct mark *mark, struct log_file *file)
{
    AUTO_UNPACKED struct unpacked *text =
        unpacked_new(read_stored, file, file->status.stat.st_size);
    mark->read.knows_bytes = packing_of_name(file->path) == PACKING_NONE &&
                             position_take(text, file->status.id, file->status.stat.st_size,
                                           &mark->read.position, NULL, &(struct error){0}) == 0;
    mark->read.is_at_end = true;
}

void mark_adopt(struct mark *mark, struct log_file *file, bool waits)
{
    const bool is_same = has_its_inode(mark, file);
    /* A copy with the same time may have more: logrotate takes that before the last write. */
    const bool has_same_size = file->fd >= 0
                                   ? is_same && mark->size == file->status.stat.st_size
                                   : mark->size == file->status.stat.st_size ||
                                         mark->read.position.offset == file->unpacked_size;
    mark->read.is_at_end &= has_same_size && mark->modified_ns == modified_ns(file);
    if (file->is_printed)
        pass_over(mark, file);
    if (!is_same)
        close_fd(&mark->fd);
    if (file->fd >= 0 && !file->place.output && !mark->windows)
        mark->windows = NEW(struct position_windows);
    mark->read.position.id = file->status.id;
    mark->place = file->place;
    mark->modified_ns = modified_ns(file);
    mark->size = file->status.stat.st_size;
    mark->may_grow = file->may_grow;
    mark->waits = waits;
    mark->is_found = true;
    replace_string(&mark->path, file->path);
    file->mark = mark;
}

/* It takes its place before the files that are new. */
static void add_nameless(struct log *log, struct mark *mark)
{
    struct log_file file = file_of_descriptor(mark);
    file.path = xstrdup(mark->path);
    file.fd = fcntl(mark->fd, F_DUPFD_CLOEXEC, 0);
    file.may_grow = real_ns() - modified_ns(&file) < NAMELESS_PATIENCE_NS;
    file.rules = record_rules_default(modified_ns(&file) / NS_PER_MS);
    file.mark = mark;
    mark->is_nameless = mark->is_found = true;
    ARRAY_PUSH(&log->files, file);
    for (size_t i = log->files.count - 1; i > 0; i--) {
        const struct log_file before = log->files.items[i - 1];
        if (before.mark && modified_ns(&before) <= modified_ns(&file))
            break;
        log->files.items[i] = before;
        log->files.items[i - 1] = file;
    }
}

/* A renamed file keeps its writer until that has opened the next one. */
static size_t first_that_waits(const struct log *log)
{
    size_t index = log->files.count;
    while (index > 0 && log->files.items[index - 1].status.stat.st_size == 0)
        index--;
    const struct log_file *last = index > 0 ? &log->files.items[index - 1] : NULL;
    return last && index < log->files.count && last->fd >= 0 &&
                   packing_of_name(last->path) == PACKING_NONE
               ? index - 1
               : log->files.count;
}

/* Leaves the log only the marks that will get no file. Gives its next `passed_ns`. */
static int64_t sort_out(struct log *log, bool drops)
{
    struct log_marks *all = log->marks;
    int64_t passed_ns = all->passed_ns;
    size_t kept = 0;
    for (size_t i = 0; i < all->marks.count; i++) {
        struct mark *mark = all->marks.items[i];
        if (!mark->is_found && is_still_open(mark))
            add_nameless(log, mark);
        if (!is_plain(mark) || (!mark->is_found && !drops)) {
            all->marks.items[kept++] = mark;
        } else if (!mark->is_found) {
            if (mark_is_done(mark) && mark->modified_ns > passed_ns)
                passed_ns = mark->modified_ns;
            mark_free(mark);
        }
    }
    all->marks.count = kept;
    return passed_ns;
}

bool marks_adopt(struct log *log, bool waits, bool drops)
{
    struct log_marks *all = log->marks;
    const bool is_whole = !drops || !may_lack_records(log);
    if (!is_whole)
        log_error("%s: records may be gone: the file that was read last, or a later one, has been "
                  "truncated or removed",
                  log->name);
    const int64_t passed_ns = sort_out(log, drops);
    const size_t renamed = first_that_waits(log);
    for (size_t i = 0; i < log->files.count; i++) {
        struct log_file *file = &log->files.items[i];
        if (file->place.output || (!file->mark && !file->may_grow && !is_new(log, file)))
            continue;
        mark_adopt(file->mark ? file->mark : mark_new(), file,
                   waits && (file->may_grow || i == renamed));
        ARRAY_PUSH(&all->marks, file->mark);
    }
    all->passed_ns = passed_ns;
    return is_whole;
}
