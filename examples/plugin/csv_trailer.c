/* A strategy for exports that end with a trailer line, such as "TRAILER,1250".
 *
 *     cc -shared -fPIC $(pkg-config --cflags settlefs) csv_trailer.c -o csv_trailer.so
 *
 *     {"fs.completion.strategy.class": "./csv_trailer.so", "completion.plugin.trailer": "END,"} */
#include <settlefs/strategy.h>

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TRAILER_KEY "completion.plugin.trailer"

enum { LONGEST_TRAILER = 4096 };

static int configure(const struct settlefs_settings *settings, void **instance)
{
    const char *start = settings->text(settings, TRAILER_KEY);
    if (start && !*start)
        return settings->fail(settings, TRAILER_KEY, "give the text that a trailer starts with");
    *instance = strdup(start ? start : "TRAILER");
    return *instance ? 0 : settings->fail(settings, NULL, "out of memory");
}

/* 1 if the last line is a whole trailer, 0 if not, or a negative errno. */
static int ends_with_trailer(const struct settlefs_file *file, const char *start)
{
    char tail[LONGEST_TRAILER];
    int64_t from = file->size > LONGEST_TRAILER ? file->size - LONGEST_TRAILER : 0;
    int fd = file->open(file);
    if (fd < 0)
        return fd;
    ssize_t size = pread(fd, tail, (size_t)(file->size - from), from);
    int cause = errno;
    close(fd);
    if (size < 0)
        return -cause;

    /* Without its line end, the trailer itself may still be half written. */
    if (size == 0 || size != file->size - from || tail[size - 1] != '\n')
        return 0;
    ssize_t line = size - 1;
    while (line > 0 && tail[line - 1] != '\n')
        line--;
    return (line > 0 || from == 0) && (size_t)(size - line) > strlen(start) &&
           memcmp(tail + line, start, strlen(start)) == 0;
}

static void should_complete(void *instance, const struct settlefs_file *file,
                            struct settlefs_verdict *verdict)
{
    int result = ends_with_trailer(file, instance);
    verdict->state = result > 0 ? SETTLEFS_COMPLETED : result ? SETTLEFS_INVALID : SETTLEFS_PENDING;
    (void)snprintf(verdict->reason, sizeof verdict->reason, "%s",
                   result > 0 ? "Its trailer line is there."
                   : result   ? "It cannot be read."
                              : "It has no trailer line yet.");
}

SETTLEFS_STRATEGY(.name = "csv_trailer", .configure = configure, .should_complete = should_complete,
                  .release = free);
