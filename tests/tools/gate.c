/* Preloaded into the daemon, holds up one kind of call on every file whose name ends in ".slow".
 *
 *     GATE_CALL  fsync or close, of a descriptor that is open only for reading
 *     GATE_FILE  the calls go on once this file exists */
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int pass(const char *call, int fd)
{
    const char *gated = getenv("GATE_CALL");
    const char *gate = getenv("GATE_FILE");
    char descriptor[32];
    char target[PATH_MAX] = "";
    (void)snprintf(descriptor, sizeof descriptor, "/proc/self/fd/%d", fd);
    const char *suffix =
        readlink(descriptor, target, sizeof target - 1) > 0 ? strrchr(target, '.') : NULL;
    if (gated && gate && suffix && strcmp(gated, call) == 0 && strcmp(suffix, ".slow") == 0 &&
        (fcntl(fd, F_GETFL) & (O_PATH | O_ACCMODE)) == O_RDONLY) {
        (void)fprintf(stderr, "held up %s\n", call);
        while (access(gate, F_OK) < 0)
            usleep(1000);
    }
    return ((int (*)(int))dlsym(RTLD_NEXT, call))(fd);
}

int fsync(int fd)
{
    return pass("fsync", fd);
}

int close(int fd)
{
    return pass("close", fd);
}
