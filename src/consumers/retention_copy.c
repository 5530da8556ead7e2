#include "consumers/retention_copy.h"

#include <unistd.h>

#include "os/copy.h"

int copy_make(const struct source_file *file, int directory, const char *name,
              const atomic_bool *stopping)
{
    const struct stat *status = &file->status.stat;
    AUTO_CLOSE int from = source_file_open(file);
    if (from < 0)
        return from;
    if (unlinkat(directory, name, 0) < 0 && errno != ENOENT)
        return last_error();
    AUTO_CLOSE int to =
        checked_fd(openat(directory, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    if (to < 0)
        return to;
    int result = copy_bytes(from, to, status->st_size, stopping);
    return result < 0 ? result : copy_finish(from, to, status);
}

int copy_is_there(const struct source_file *file, int directory, const char *name,
                  const atomic_bool *stopping)
{
    const struct stat *own = &file->status.stat;
    struct source_file other = {.path = name, .directory = directory, .fd = -1};
    int result = file_status_at(directory, name, &other.status);
    const struct stat *status = &other.status.stat;
    if (result < 0 || !S_ISREG(status->st_mode) || status->st_size != own->st_size ||
        status->st_mtim.tv_sec != own->st_mtim.tv_sec)
        return result;
    AUTO_CLOSE int a = source_file_open(file);
    AUTO_CLOSE int b = a < 0 ? a : source_file_open(&other);
    return b < 0 ? b : copy_is_same(a, b, stopping);
}
