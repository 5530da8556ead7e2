#include "base/os/overlay.h"

#include <limits.h>
#include <unistd.h>

#include "base/os/files.h"
#include "base/text.h"

enum { LARGEST_TABLE = 64 * 1024 * 1024 };

/* The kernel writes spaces, commas and the like as three octal digits. */
static char *unescape(char *text)
{
    char *out = text;
    for (const char *in = text; *in; out++) {
        bool escaped = *in == '\\' && strspn(in + 1, "01234567") >= 3;
        *out = (char)(escaped ? (in[1] - '0') << 6 | (in[2] - '0') << 3 | (in[3] - '0') : *in);
        in += escaped ? 4 : 1;
    }
    *out = '\0';
    return text;
}

/* The line of the mount that `fd` is on, inside `table`; or NULL. */
static char *find_mount(int fd, struct buffer *table)
{
    AUTO_FREE char *path = xasprintf("/proc/self/fdinfo/%d", fd);
    AUTO_BUFFER struct buffer info = {0};
    if (read_file(path, LARGEST_TABLE, &info) < 0 ||
        read_file("/proc/self/mountinfo", LARGEST_TABLE, table) < 0 || table->size == 0)
        return NULL;
    const char *id = strstr(buffer_text(&info), "mnt_id:");
    if (!id)
        return NULL;
    long wanted = strtol(id + strlen("mnt_id:"), NULL, 10);
    char *rest = buffer_text(table);
    char *line = strsep(&rest, "\n");
    while (line && strtol(line, NULL, 10) != wanted)
        line = strsep(&rest, "\n");
    return line;
}

/* An overlay reports the size and times of its upper file. */
static int open_if_same(int fd, int candidate)
{
    struct stat shown;
    struct stat upper;
    if (fstat(fd, &shown) < 0 || fstat(candidate, &upper) < 0 || !S_ISREG(upper.st_mode) ||
        shown.st_size != upper.st_size || timespec_ns(shown.st_ctim) != timespec_ns(upper.st_ctim))
        return -EREMOTE;
    return reopen(candidate, O_RDONLY | O_NONBLOCK);
}

int overlay_open_upper(int fd)
{
    enum { ROOT = 3, MOUNT_POINT, FIELDS };
    AUTO_BUFFER struct buffer table = {0};
    char *fields[FIELDS];
    char path[PATH_MAX] = "";
    char *rest = find_mount(fd, &table);
    for (size_t i = 0; i < FIELDS; i++)
        fields[i] = strsep(&rest, " ");
    if (!rest || !fd_target(fd, path))
        return -EREMOTE;
    char *option = strstr(rest, ",upperdir=");
    if (!option)
        return -ENOENT;
    option += strlen(",upperdir=");
    option[strcspn(option, ",")] = '\0';
    const char *below = path_below(unescape(fields[MOUNT_POINT]), path);
    if (!below || *option != '/')
        return -EREMOTE;
    AUTO_CLOSE int layer = open(unescape(option), O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (layer < 0)
        return -EREMOTE;
    AUTO_FREE char *inside = path_join(unescape(fields[ROOT]) + 1, below);
    AUTO_CLOSE int candidate = open_beneath(layer, inside, O_PATH);
    return candidate < 0 ? candidate : open_if_same(fd, candidate);
}
