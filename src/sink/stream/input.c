#include "sink/stream/input.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/text.h"
#include "base/units.h"
#include "sink/output/temporary.h"
#include "sink/stream/unpacker.h"

#define COMPLETE_BLOCK_SIZE (4 * MIB) /* large, since each costs several syncs */

/* Then its identity, since another file may get its name once it has gone, a slash, and its path.
 */
#define REPLAY_PREFIX "replay/"
#define FOLLOWED_PREFIX "followed/" /* then the id of its text */

/* Stored in place of the start of a journal that does not start its file. */
enum { IN_MID_STREAM = -1 };

static const struct {
    bool grows;
    bool accepts_late; /* none of its records is diverted for being late */
} kinds[] = {
    [INPUT_STAGED] = {0},
    [INPUT_REPLAY] = {.accepts_late = true},
    [INPUT_JOURNAL] = {.grows = true},
    [INPUT_FOLLOWED] = {.accepts_late = true},
};

bool input_grows(const struct input *input)
{
    return input && kinds[input->kind].grows;
}

bool input_is_complete(const struct input *input)
{
    return input && !kinds[input->kind].grows;
}

bool input_accepts_late(const struct input *input)
{
    return input && kinds[input->kind].accepts_late;
}

static struct input *allocate(const struct routes_options *parts, enum input_kind kind,
                              const char *name)
{
    struct input *input = NEW(struct input);
    *input = (struct input){
        .parts = parts, .kind = kind, .name = xstrdup(name), .directory = -1, .fd = -1};
    return input;
}

struct input *input_new_staged(const struct routes_options *parts, const char *name, int64_t size)
{
    struct input *input = allocate(parts, INPUT_STAGED, name);
    input->size = size;
    return input;
}

struct input *input_new_replay(const struct routes_options *parts, const char *path,
                               const struct file_status *status)
{
    AUTO_FREE char *name =
        xasprintf(REPLAY_PREFIX "%016" PRIx64 "/%s", temporary_identity(status), path);
    struct input *input = allocate(parts, INPUT_REPLAY, name);
    input->size = status->stat.st_size;
    return input;
}

struct input *input_new_journal(const struct routes_options *parts, struct journal_file *journal,
                                bool starts_file)
{
    struct input *input = allocate(parts, INPUT_JOURNAL, journal->name);
    input->journal = journal;
    input->start = input->position = input->seen = journal->routed;
    input->starts_file = starts_file;
    return input;
}

char *input_followed_name(int64_t text)
{
    return xasprintf(FOLLOWED_PREFIX "%" PRId64, text);
}

int64_t input_followed_text(const struct input *input)
{
    return input && input->kind == INPUT_FOLLOWED
               ? strtoll(input->name + strlen(FOLLOWED_PREFIX), NULL, 10)
               : 0;
}

void input_free(struct input *input)
{
    if (!input)
        return;
    input_close(input);
    journal_file_free(input->journal);
    free(input->name);
    free(input);
}

struct stored_input input_store(const struct input *input)
{
    if (!input)
        return (struct stored_input){0};
    int64_t start = input->starts_file ? input->start : IN_MID_STREAM;
    return (struct stored_input){input->name, input_grows(input) ? start : input->size,
                                 input->kind == INPUT_JOURNAL, input->position, input->seen};
}

static enum input_kind complete_kind(const char *name)
{
    if (text_starts_with(name, FOLLOWED_PREFIX))
        return INPUT_FOLLOWED;
    return text_starts_with(name, REPLAY_PREFIX) ? INPUT_REPLAY : INPUT_STAGED;
}

struct input *input_restore(const struct routes_options *parts, struct stored_input stored)
{
    if (!stored.name)
        return NULL;
    struct input *input = allocate(
        parts, stored.is_journal ? INPUT_JOURNAL : complete_kind(stored.name), stored.name);
    input->position = stored.position;
    if (input_grows(input)) {
        input->seen = stored.seen;
        input->starts_file = stored.size != IN_MID_STREAM;
        input->start = input->starts_file ? stored.size : 0;
    } else {
        input->size = stored.size;
    }
    return input;
}

/* `identity` gets what the file must have, or stays as it is if any will do. */
static int open_directory(const struct input *input, uint64_t *identity)
{
    if (input->kind == INPUT_STAGED)
        return checked_fd(open(input->parts->spool, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    char *rest = NULL;
    *identity = strtoull(input->name + strlen(REPLAY_PREFIX), &rest, 16);
    AUTO_FREE char *directory = path_directory(rest + 1);
    return output_dirs_open(input->parts->dirs, directory);
}

static int open_and_sync(struct input *input)
{
    struct file_status status;
    uint64_t identity = 0;
    int directory = input->directory = open_directory(input, &identity);
    AUTO_CLOSE int fd =
        directory < 0 ? directory
                      : open_beneath(directory, path_name(input->name), O_RDONLY | O_NONBLOCK);
    int result = fd < 0 ? fd : file_status_at(fd, "", &status);
    if (result < 0 || (identity && temporary_identity(&status) != identity))
        return is_not_there(result) ? 0 : result;
    input->fd = take_fd(&fd);
    return fsync(input->fd) < 0 || fsync(directory) < 0 ? last_error() : 0;
}

const char *input_packed_name(const struct input *input, const char *path)
{
    return input->kind == INPUT_REPLAY ? path_name(input->name) : path;
}

int input_open(struct input *input, const char *path)
{
    int result = open_and_sync(input);
    if (result == 0 && input->fd >= 0)
        input->text = unpacker_new(input->fd, input_packed_name(input, path));
    return result;
}

void input_close(struct input *input)
{
    if (input->text)
        unpacker_free(&input->text);
    input->text = NULL;
    close_fd(&input->fd);
    close_fd(&input->directory);
}

char *input_shown_path(const struct input *input)
{
    return path_join(input->kind == INPUT_STAGED ? input->parts->spool : "", input->name);
}

int input_sync_named(const struct routes_options *parts, const char *name, bool *exists)
{
    struct input *input = allocate(parts, complete_kind(name), name);
    int result = open_and_sync(input);
    *exists = input->fd >= 0;
    input_free(input);
    return result;
}

int input_read(struct input *input, int64_t from, int64_t until, struct input_block *block)
{
    *block = (struct input_block){0};
    if (input_grows(input))
        return journal_file_read(input->journal, from, until, &block->content);
    char *bytes = block->content.copy = xreallocarray(NULL, COMPLETE_BLOCK_SIZE, 1);
    ssize_t size = unpacker_read(input->text, bytes, COMPLETE_BLOCK_SIZE, from, &(struct error){0});
    if (size < 0)
        return (int)size;
    block->content.bytes = (struct slice){bytes, (size_t)size};
    block->is_last = size < COMPLETE_BLOCK_SIZE;
    block->is_cut_short =
        block->is_last && !unpacker_converts(input->text) && from + size < input->size;
    return 0;
}

void input_block_free(struct input_block *block)
{
    journal_bytes_free(&block->content);
}

int input_set_mark(struct input *input, int64_t routed)
{
    int result = input->owes_sync ? database_sync(input->parts->database) : 0;
    if (result < 0)
        return result;
    input->owes_sync = false;
    return journal_file_commit_routed(input->journal, routed);
}

int input_remove(struct input *input, int64_t size)
{
    if (input_grows(input)) {
        int result = input_set_mark(input, size);
        return result < 0 ? result : journal_file_remove(input->journal);
    }
    if (input->fd >= 0 && input->kind == INPUT_REPLAY)
        bus_publish(input->parts->bus, &(struct event){.kind = EVENT_REPLAYED, .fd = input->fd});
    if (input->fd >= 0 && unlinkat(input->directory, path_name(input->name), 0) < 0 &&
        errno != ENOENT)
        return last_error();
    return input->directory < 0 ? 0 : checked(fsync(input->directory));
}
