#include "base/os/dirents.h"

#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/memory.h"

/* About as many entries as the kernel asks of a FUSE server at a time. */
enum { PORTION = 12 * 1024 };

struct dirents dirents_of(int fd)
{
    return (struct dirents){.fd = fd, .bytes = xreallocarray(NULL, 2, PORTION)};
}

void dirents_free(struct dirents *dirents)
{
    free(dirents->bytes);
}

static int read_portion(struct dirents *dirents)
{
    dirents->end -= dirents->start;
    memmove(dirents->bytes, dirents->bytes + dirents->start, dirents->end);
    dirents->start = 0;
    ssize_t got = getdents64(dirents->fd, dirents->bytes + dirents->end, PORTION);
    if (got < 0)
        return errno == ENOENT ? 0 : last_error(); /* one that was removed is empty */
    dirents->end += (size_t)got;
    return 0;
}

static const struct dirent64 *next(const struct dirents *dirents)
{
    return (const void *)(dirents->bytes + dirents->start);
}

int dirents_peek(struct dirents *dirents, const struct dirent64 **entry)
{
    int result = dirents->start < dirents->end ? 0 : read_portion(dirents);
    *entry = dirents->start < dirents->end ? next(dirents) : NULL;
    return result;
}

void dirents_skip(struct dirents *dirents)
{
    dirents->start += next(dirents)->d_reclen;
}

int dirents_seek(struct dirents *dirents, off_t position)
{
    if (lseek(dirents->fd, position, SEEK_SET) < 0)
        return last_error();
    dirents->start = dirents->end = 0;
    return 0;
}

void dirents_read_ahead(struct dirents *dirents)
{
    if (dirents->end - dirents->start < PORTION)
        (void)read_portion(dirents);
}
