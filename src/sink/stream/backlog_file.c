#include "sink/stream/backlog_file.h"

#include <inttypes.h>
#include <unistd.h>

#include "sink/output/temporary.h"
#include "util/text.h"

/* Then its identity, since another file may get its name once it has gone, a slash, and its path.
 */
#define REPLAY_PREFIX "replay/"

char *backlog_name_for_replay(const char *path, const struct file_status *status)
{
    return xasprintf(REPLAY_PREFIX "%016" PRIx64 "/%s", temporary_identity(status), path);
}

bool backlog_is_replay(const char *name)
{
    return text_starts_with(name, REPLAY_PREFIX);
}

int backlog_file_open(const struct places *places, const char *spool, const char *name,
                      struct backlog_file *file)
{
    char *rest = NULL;
    struct file_status status;
    uint64_t identity =
        backlog_is_replay(name) ? strtoull(name + strlen(REPLAY_PREFIX), &rest, 16) : 0;
    AUTO_FREE char *directory = rest ? path_directory(rest + 1) : NULL;
    *file = (struct backlog_file){
        .directory = rest ? places_open(places, directory)
                          : checked_fd(open(spool, O_RDONLY | O_DIRECTORY | O_CLOEXEC)),
        .fd = -1,
        .name = path_name(name)};
    AUTO_CLOSE int fd = file->directory < 0
                            ? file->directory
                            : open_beneath(file->directory, file->name, O_RDONLY | O_NONBLOCK);
    int result = fd < 0 ? fd : file_status_at(fd, "", &status);
    if (result < 0 || (rest && temporary_identity(&status) != identity))
        return is_not_there(result) ? 0 : result;
    file->fd = take_fd(&fd);
    return fsync(file->fd) < 0 || fsync(file->directory) < 0 ? last_error() : 0;
}

int backlog_file_remove(const struct backlog_file *file)
{
    if (file->fd >= 0 && unlinkat(file->directory, file->name, 0) < 0 && errno != ENOENT)
        return last_error();
    return file->directory < 0 ? 0 : checked(fsync(file->directory));
}

void backlog_file_close(struct backlog_file *file)
{
    close_fd(&file->fd);
    close_fd(&file->directory);
}
