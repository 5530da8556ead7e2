#include "ship/retention_intent.h"

#include <unistd.h>

#include "base/os/log.h"

/* The file is this, and then the two strings with their terminators. */
struct header {
    uint64_t is_set, override;
    struct file_id id;
};

enum { MOST_BYTES = 1 << 20, USUAL_BYTES = 16384 };

static char *file_in(const char *state_path)
{
    return path_join(state_path, "retention.intent");
}

void intent_reserve(const char *state_path)
{
    AUTO_FREE char *path = file_in(state_path);
    AUTO_CLOSE int fd = checked_fd(open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    int result = fd < 0 ? fd : checked(fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, USUAL_BYTES));
    if (result < 0) /* the first note that is written keeps its room */
        log_debug("cannot keep room in %s: %s", path, error_text(result));
}

int intent_write(const char *state_path, const struct intent *intent)
{
    AUTO_FREE char *path = file_in(state_path);
    AUTO_BUFFER struct buffer bytes = {0};
    const struct header header = {true, intent->override, intent->id};
    buffer_add(&bytes, &header, sizeof header);
    buffer_add(&bytes, intent->path, strlen(intent->path) + 1);
    buffer_add(&bytes, intent->target, strlen(intent->target) + 1);
    AUTO_CLOSE int fd = checked_fd(open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    int result = fd < 0 ? fd : pwrite_all(fd, bytes.data, bytes.size, 0);
    return result < 0 || !*intent->target ? result : checked(fsync(fd));
}

/* In place, so that the next note needs no room on a full disk. */
void intent_clear(const char *state_path)
{
    AUTO_FREE char *path = file_in(state_path);
    AUTO_CLOSE int fd = checked_fd(open(path, O_WRONLY | O_CLOEXEC));
    int result = fd < 0 ? fd : pwrite_all(fd, &(struct header){0}, sizeof(struct header), 0);
    if (result < 0) /* a note that is left finds nothing to undo */
        log_debug("cannot clear %s: %s", path, error_text(result));
}

bool intent_read(const char *state_path, struct intent *intent)
{
    AUTO_FREE char *path = file_in(state_path);
    AUTO_BUFFER struct buffer bytes = {0};
    struct header header;
    if (read_file(path, MOST_BYTES, &bytes) < 0 || bytes.size < sizeof header)
        return false;
    memcpy(&header, bytes.data, sizeof header);
    const char *first = bytes.data + sizeof header;
    const char *end = bytes.data + bytes.size;
    const char *gap = memchr(first, '\0', (size_t)(end - first));
    if (!header.is_set || !gap || !memchr(gap + 1, '\0', (size_t)(end - gap - 1)))
        return false;
    *intent = (struct intent){header.id, (enum override)header.override, xstrdup(first),
                              xstrdup(gap + 1)};
    return true;
}
