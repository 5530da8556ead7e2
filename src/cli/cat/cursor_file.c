#include "cli/cat/cursor_file.h"

#include <inttypes.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/json.h"
#include "base/os/copy.h"
#include "base/os/now.h"
#include "base/text.h"

#define FORMAT_NAME "settlefs_cursor"

enum { FORMAT = 1 };

/* A path need not be UTF-8. */
static json_t *path_json(const char *path)
{
    AUTO_BUFFER struct buffer text = {0};
    for (; *path; path++)
        buffer_printf(&text, *path == '%' || (unsigned char)*path > '~' ? "%%%02x" : "%c",
                      (unsigned char)*path);
    return json_string(buffer_text(&text));
}

static char *path_of(const char *text)
{
    struct buffer path = {0};
    for (; *text; text++) {
        const bool is_escape = text[0] == '%' && text[1] && text[2];
        buffer_add_byte(
            &path, (char)(is_escape ? strtol((char[]){text[1], text[2], 0}, NULL, 16) : *text));
        text += is_escape ? 2 : 0;
    }
    return buffer_take(&path);
}

static json_t *mark_json(const struct mark *mark)
{
    return json_pack("{ss sb sb sI sI sI sb s[III]}", "position",
                     position_format(&mark->read.position).text, "knows_bytes",
                     mark->read.knows_bytes, "at_end", mark->read.is_at_end, "time",
                     (json_int_t)mark->read.time, "modified_ns", (json_int_t)mark->modified_ns,
                     "size", (json_int_t)mark->size, "may_grow", mark->may_grow, "output",
                     (json_int_t)mark->place.output, (json_int_t)mark->place.sequence,
                     (json_int_t)mark->place.number);
}

static bool load_mark(json_t *object, struct log_marks *all)
{
    const char *position = "";
    int flags[3] = {0};
    json_int_t numbers[6] = {0};
    struct mark *mark = mark_new();
    ARRAY_PUSH(&all->marks, mark);
    if (json_unpack(object, "{ss sb sb sI sI sI sb s[III]}", "position", &position, "knows_bytes",
                    &flags[0], "at_end", &flags[1], "time", &numbers[0], "modified_ns", &numbers[1],
                    "size", &numbers[2], "may_grow", &flags[2], "output", &numbers[3], &numbers[4],
                    &numbers[5]) < 0)
        return false;
    mark->read =
        (struct read_point){.knows_bytes = flags[0], .is_at_end = flags[1], .time = numbers[0]};
    mark->modified_ns = numbers[1];
    mark->size = numbers[2];
    mark->may_grow = flags[2];
    mark->place = (struct output_place){numbers[3], numbers[4], numbers[5]};
    return position_parse(position, &mark->read.position);
}

static json_t *sequence_json(const struct sequence *sequence)
{
    json_t *missing = json_array();
    for (size_t i = 0; i < sequence->missing.count; i++)
        json_push(missing, json_pack("[II]", (json_int_t)sequence->missing.items[i].first,
                                     (json_int_t)sequence->missing.items[i].last));
    return json_pack("{sI sI sI sb so}", "id", (json_int_t)sequence->id, "log",
                     (json_int_t)sequence->log, "last", (json_int_t)sequence->last, "old",
                     sequence->is_old, "missing", missing);
}

static void load_sequence(const json_t *object, struct log_marks *all)
{
    struct sequence sequence = {.id = json_get_integer(object, "id"),
                                .log = (uint64_t)json_get_integer(object, "log"),
                                .last = json_get_integer(object, "last"),
                                .is_old = json_is_true(json_object_get(object, "old"))};
    const json_t *missing = json_object_get(object, "missing");
    for (size_t i = 0; i < json_array_size(missing); i++) {
        const json_t *ends = json_array_get(missing, i);
        ARRAY_PUSH(&sequence.missing,
                   ((struct number_range){json_integer_value(json_array_get(ends, 0)),
                                          json_integer_value(json_array_get(ends, 1))}));
    }
    ARRAY_PUSH(&all->sequences, sequence);
}

static json_t *log_json(const struct log_marks *all)
{
    json_t *files = json_array();
    json_t *sequences = json_array();
    for (size_t i = 0; i < all->marks.count; i++)
        if (!all->marks.items[i]->place.output || !mark_is_done(all->marks.items[i]))
            json_push(files, mark_json(all->marks.items[i]));
    for (size_t i = 0; i < all->sequences.count; i++)
        json_push(sequences, sequence_json(&all->sequences.items[i]));
    return json_pack("{so sI sI sI so so}", "log", path_json(all->key.name), "operand",
                     (json_int_t)all->operand, "passed_ns", (json_int_t)all->passed_ns, "time",
                     (json_int_t)all->time, "files", files, "sequences", sequences);
}

static bool load_log(const json_t *object, struct cursor *cursor)
{
    AUTO_FREE char *key = path_of(json_get_text(object, "log", ""));
    struct log_marks *all = cursor_log(cursor, key);
    const json_t *files = json_object_get(object, "files");
    const json_t *sequences = json_object_get(object, "sequences");
    bool is_sound = *key == '/' && json_is_array(files) && json_is_array(sequences);
    all->is_new = false;
    all->passed_ns = json_get_integer(object, "passed_ns");
    all->operand = (uint64_t)json_get_integer(object, "operand");
    all->time = json_get_integer(object, "time");
    for (size_t i = 0; is_sound && i < json_array_size(files); i++)
        is_sound = load_mark(json_array_get(files, i), all);
    for (size_t i = 0; i < json_array_size(sequences); i++)
        load_sequence(json_array_get(sequences, i), all);
    return is_sound;
}

static int load(const struct cursor_file *file, struct cursor *cursor, struct error *error)
{
    AUTO_BUFFER struct buffer text = {0};
    int result = read_file(fd_path(file->fd).text, (size_t)1 << 30, &text);
    if (result < 0 || text.size == 0)
        return result < 0 ? FAIL_CODE(error, result, "cannot read %s", file->path) : 0;
    const struct slice bytes = slice_skip_bom(buffer_slice(&text));
    json_auto_t *whole = json_loadb(bytes.data, bytes.size, 0, NULL);
    const json_t *logs = json_object_get(whole, "logs");
    if (json_get_integer(whole, FORMAT_NAME) > FORMAT)
        return FAIL(error, -ENOTSUP, "%s is the cursor of a later release", file->path);
    bool is_sound = json_get_integer(whole, FORMAT_NAME) == FORMAT && json_is_array(logs);
    for (size_t i = 0; is_sound && i < json_array_size(logs); i++)
        is_sound = load_log(json_array_get(logs, i), cursor);
    cursor->began = json_get_integer(whole, "began");
    return is_sound
               ? 0
               : FAIL(error, -EILSEQ,
                      "%s is no cursor file of settlefs, or is damaged; remove it to start over",
                      file->path);
}

/* Its holder may have replaced it between the open and the lock. */
static int lock(struct cursor_file *file, struct error *error)
{
    for (;;) {
        struct stat own;
        struct stat named;
        close_fd(&file->fd);
        file->fd = open(file->path, O_RDONLY | O_CREAT | O_NONBLOCK | O_CLOEXEC, 0666);
        if (file->fd < 0 || fstat(file->fd, &own) < 0)
            return FAIL_CODE(error, last_error(), "cannot open the cursor file %s", file->path);
        if (!S_ISREG(own.st_mode))
            return FAIL(error, -EINVAL, "the cursor file %s is no regular file", file->path);
        if (flock(file->fd, LOCK_EX | LOCK_NB) < 0)
            return errno == EWOULDBLOCK
                       ? FAIL(error, -EBUSY, "another settlefs cat is using %s", file->path)
                       : FAIL_CODE(error, last_error(), "cannot lock %s", file->path);
        if (stat(file->path, &named) == 0 && named.st_ino == own.st_ino)
            return 0;
    }
}

int cursor_file_open(struct cursor_file *file, const char *path, struct cursor *cursor,
                     struct error *error)
{
    *file = (struct cursor_file){.fd = -1};
    int result = path_resolve(path, &file->path);
    if (result < 0)
        return FAIL_CODE(error, result, "cannot open the cursor file %s", path);
    if ((result = lock(file, error)) < 0 || (result = load(file, cursor, error)) < 0)
        return result;
    /* So that nothing is printed which could not be noted. */
    return cursor_file_save(file, cursor, error);
}

struct replacement {
    const char *text;
    int fd;
};

static int fill(const struct copy *copy, int to)
{
    struct replacement *replacement = copy->context;
    replacement->fd = checked_fd(fcntl(to, F_DUPFD_CLOEXEC, 0));
    if (replacement->fd < 0 || flock(to, LOCK_EX | LOCK_NB) < 0)
        return last_error();
    return write_all(to, replacement->text, strlen(replacement->text));
}

static int replace(struct cursor_file *file, const char *text)
{
    AUTO_FREE char *parent = path_directory(file->path);
    AUTO_FREE char *temporary = xasprintf(".settlefs-cursor-%" PRIx64, hash_text(file->path));
    AUTO_CLOSE int directory = open(*parent ? parent : "/", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct replacement replacement = {text, -1};
    struct stat status;
    if (directory < 0 || fstat(file->fd, &status) < 0)
        return last_error();
    status.st_size = (off_t)strlen(text);
    status.st_mtim.tv_nsec = UTIME_NOW;
    int result = copy_into_place(&(struct copy){.from = file->fd,
                                                .status = &status,
                                                .directory = directory,
                                                .temporary = temporary,
                                                .name = path_name(file->path),
                                                .replaces = true,
                                                .spender = geteuid(),
                                                .fill = fill,
                                                .context = &replacement});
    close_fd(result < 0 ? &replacement.fd : &file->fd);
    if (result < 0)
        return result;
    file->fd = replacement.fd;
    return checked(fsync(directory));
}

int cursor_file_save(struct cursor_file *file, const struct cursor *cursor, struct error *error)
{
    json_t *logs = json_array();
    HASH_EACH (struct log_marks, all, &cursor->logs)
        json_push(logs, log_json(all));
    json_auto_t *whole = json_pack("{si sI so}", FORMAT_NAME, FORMAT, "began",
                                   (json_int_t)cursor->began, "logs", logs);
    AUTO_FREE char *text = json_line(whole);
    if (file->saved && text_equals(file->saved, text))
        return 0;
    if (fdatasync(STDOUT_FILENO) < 0 && errno != EINVAL && errno != EROFS && errno != EBADF)
        return FAIL_CODE(error, last_error(), "cannot write to standard output");
    int result = replace(file, text);
    if (result < 0)
        return FAIL_CODE(error, result, "cannot write the cursor file %s", file->path);
    replace_string(&file->saved, text);
    file->saved_at = monotonic_ms();
    return 0;
}

void cursor_file_close(struct cursor_file *file)
{
    close_fd(&file->fd);
    free(file->path);
    free(file->saved);
}
