#include "mount/common/mount_flags.h"

#include <sys/statvfs.h>

#include "base/text.h"

int mount_flags_inherit(int source, struct strings *options, unsigned long *granted)
{
    static const struct {
        unsigned long flag;
        const char *on, *off;
    } flags[] = {
        {ST_NOEXEC, "noexec", "exec"}, {ST_NOSUID, "nosuid", "suid"}, {ST_NODEV, "nodev", "dev"}};
    struct statvfs status;
    if (fstatvfs(source, &status) < 0)
        return last_error();
    *granted = 0;
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        /* The last word wins, and mount.fuse3 says suid and dev unasked. */
        if (status.f_flag & flags[i].flag)
            strings_add(options, flags[i].on);
        for (size_t j = 0; j < options->count; j++) {
            if (text_equals(options->items[j], flags[i].off))
                *granted |= flags[i].flag;
            else if (text_equals(options->items[j], flags[i].on))
                *granted &= ~flags[i].flag;
        }
    }
    return 0;
}

/* All of them, if they cannot be read. */
static unsigned long flags_of(const struct source_file *file)
{
    struct statvfs status;
    AUTO_CLOSE int opened =
        file->fd < 0 ? open_beneath(file->directory, path_name(file->path), O_PATH) : -1;
    return fstatvfs(file->fd < 0 ? opened : file->fd, &status) < 0 ? ~0UL : status.f_flag;
}

void mount_flags_disarm(unsigned long granted, const struct source_file *file, struct stat *shown)
{
    const mode_t set_id = S_ISUID | S_ISGID;
    mode_t mode = shown->st_mode;
    if ((granted & ST_NOSUID) && S_ISREG(mode) && (mode & set_id) && (flags_of(file) & ST_NOSUID))
        shown->st_mode &= ~set_id;
    if ((granted & ST_NODEV) && (S_ISCHR(mode) || S_ISBLK(mode)) && (flags_of(file) & ST_NODEV))
        shown->st_rdev = 0;
}

bool mount_flags_forbid_exec(const struct source_file *file)
{
    return (flags_of(file) & ST_NOEXEC) != 0;
}
