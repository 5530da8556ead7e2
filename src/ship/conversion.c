#include "ship/conversion.h"

#include <ftw.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/os/copy.h"
#include "base/os/files.h"
#include "base/os/log.h"
#include "base/records/pack.h"
#include "base/records/stamp.h"
#include "base/units.h"

#define FOLDER_NAME "converting"
/* For one compressed file, while the disk has no room for it. */
#define MOST_IN_MEMORY (32 * MIB)

enum { OPEN_DIRECTORIES = 8 };

static int remove_entry(const char *path, const struct stat *status UNUSED, int kind UNUSED,
                        struct FTW *place UNUSED)
{
    return remove(path) < 0 && errno != ENOENT ? -1 : 0;
}

static void remove_tree(const char *path)
{
    if (nftw(path, remove_entry, OPEN_DIRECTORIES, FTW_DEPTH | FTW_PHYS | FTW_MOUNT) < 0 &&
        errno != ENOENT)
        log_warning("cannot remove %s: %s", path, error_text(last_error()));
}

void conversion_remove_leftovers(const char *state_path)
{
    AUTO_FREE char *folder = path_join(state_path, FOLDER_NAME);
    remove_tree(folder);
}

/* For mkdtemp and mkostemp. */
static int make_pattern(const struct conversion *conversion, char **pattern)
{
    AUTO_CLOSE int state = checked_fd(open(conversion->state_path, O_PATH | O_CLOEXEC));
    AUTO_CLOSE int folder = state < 0 ? state : open_private_directory(state, FOLDER_NAME, true);
    *pattern = path_join(conversion->state_path, FOLDER_NAME "/XXXXXX");
    return MIN(folder, 0);
}

static int copy_input(const struct conversion *conversion, int directory, const char *name)
{
    struct stat status;
    if (fstat(conversion->from, &status) < 0)
        return last_error();
    status.st_size = conversion->size;
    status.st_uid = geteuid();
    status.st_gid = getegid();
    status.st_mode = S_IFREG | 0600;
    return copy_into_place(&(struct copy){.from = conversion->from,
                                          .status = &status,
                                          .directory = directory,
                                          .temporary = name,
                                          .spender = status.st_uid,
                                          .stopping = conversion->stopping});
}

static int convert_in(const char *path, const struct conversion *conversion,
                      struct user_command program, const char *input, const char *output,
                      struct error *error)
{
    AUTO_CLOSE int directory = checked_fd(open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    AUTO_CLOSE int in = directory < 0 ? directory : open_private_directory(directory, "in", true);
    AUTO_CLOSE int out = in < 0 ? in : open_private_directory(directory, "out", true);
    int result = out < 0 ? out : copy_input(conversion, in, input);
    if (result < 0)
        return FAIL_CODE(error, result, "cannot copy it to the state folder for consumer.convert");
    AUTO_STRINGS struct strings words = strings_copy(program.words);
    AUTO_FREE char *target = xasprintf("%s/out/%s", path, output);
    ARRAY_PUSH(&words, xasprintf("%s/in/%s", path, input));
    program.words = &words;
    program.path = target;
    struct error cause;
    if ((result = process_run_command(&program, &cause)) < 0)
        return FAIL(error, result, "consumer.convert: %s", cause.message);
    struct stat status;
    AUTO_CLOSE int fd = open_beneath(out, output, O_RDONLY | O_NONBLOCK);
    if ((result = fd < 0 ? fd : checked(fstat(fd, &status))) < 0 && !is_not_there(result))
        return FAIL_CODE(error, result, "cannot open the output of consumer.convert");
    if (result < 0 || !S_ISREG(status.st_mode))
        return FAIL(error, -EIO, "consumer.convert has left no regular file at its output path");
    return take_fd(&fd);
}

int conversion_run(const struct conversion *conversion, struct user_command program,
                   const char *input, const char *output, struct error *error)
{
    AUTO_FREE char *path = NULL;
    int result = make_pattern(conversion, &path);
    if (result < 0 || !mkdtemp(path))
        return FAIL_CODE(error, result < 0 ? result : last_error(),
                         "cannot make a directory in the state folder for consumer.convert");
    result = convert_in(path, conversion, program, input, output, error);
    remove_tree(path);
    return result;
}

/* Loggers may share the disk, so what is unlikely to fit is not tried. */
static int open_on_disk(const struct conversion *conversion)
{
    struct statvfs disk;
    if (statvfs(conversion->state_path, &disk) < 0)
        return last_error();
    if (disk.f_bavail * disk.f_frsize < (uint64_t)(conversion->size / 4 + MIB))
        return -ENOSPC;
    AUTO_FREE char *path = NULL;
    int result = make_pattern(conversion, &path);
    AUTO_CLOSE int fd = result < 0 ? result : checked_fd(mkostemp(path, O_CLOEXEC));
    return fd >= 0 && unlink(path) < 0 ? last_error() : take_fd(&fd);
}

/* Writing past its limit gives EPERM. */
static int open_in_memory(void)
{
    AUTO_CLOSE int fd = checked_fd(memfd_create("compressed", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (fd >= 0 && (ftruncate(fd, MOST_IN_MEMORY) < 0 || fcntl(fd, F_ADD_SEALS, F_SEAL_GROW) < 0))
        return last_error();
    return take_fd(&fd);
}

/* Takes over `to`, which may be a failure, and returns it. */
static int pack_into(const struct conversion *conversion, enum packing packing, int to,
                     struct digest *digest)
{
    AUTO_CLOSE int fd = to;
    AUTO_BUFFER struct buffer stamp = {0};
    struct packed packed;
    if (fd < 0)
        return fd;
    int result = pack(
        &(struct pack_request){.from = conversion->from,
                               .to = fd,
                               .packing = packing,
                               .rules = stamp_rules(conversion->from, conversion->modified, &stamp),
                               .stopping = conversion->stopping},
        &packed);
    if (result < 0 || (result = checked(ftruncate(fd, packed.stored_size))) < 0)
        return result;
    *digest = packed.stored_digest;
    return take_fd(&fd);
}

int conversion_compress(const struct conversion *conversion, enum packing packing,
                        struct digest *digest)
{
    int fd = pack_into(conversion, packing, open_on_disk(conversion), digest);
    if (fd != -ENOSPC && fd != -EDQUOT)
        return fd;
    fd = pack_into(conversion, packing, open_in_memory(), digest);
    return fd == -EPERM || fd == -ENOMEM ? -ENOSPC : fd;
}
