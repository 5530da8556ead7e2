#include "base/os/lease.h"

#include <linux/magic.h>
#include <signal.h>
#include <sys/vfs.h>

#include "base/os/overlay.h"

#define CIFS_TYPE 0xff534d42
#define SMB2_TYPE 0xfe534d42

bool has_unseen_writers(int fd)
{
    static const uint32_t types[] = {
        NFS_SUPER_MAGIC, CIFS_TYPE, SMB2_TYPE, 0x00c36400, /* Ceph */
        0x01021997,                                        /* 9P */
        0x65735546,                                        /* FUSE, virtiofs */
        0x0bd00bd0,                                        /* Lustre */
        0x01161970,                                        /* GFS2 */
        0x7461636f,                                        /* OCFS2 */
        0x47504653,                                        /* GPFS */
        0x6b414653,                                        /* AFS */
    };
    struct statfs status;
    if (fstatfs(fd, &status) < 0)
        return true;
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if ((uint32_t)status.f_type == types[i])
            return true;
    return false;
}

static int take(int fd)
{
    /* A broken lease sends a signal, and this one is ignored unless asked for. */
    if (fcntl(fd, F_SETSIG, SIGURG) < 0)
        return last_error();
    return checked(fcntl(fd, F_SETLEASE, F_RDLCK));
}

int lease_take(struct lease *lease, int fd)
{
    struct statfs status;
    *lease = (struct lease){.fd = fd, .upper = -1};
    if (fstatfs(fd, &status) < 0)
        return last_error();
    uint32_t type = (uint32_t)status.f_type;
    /* These refuse a lease unless the server has lent them the file, writer or no writer. */
    if (type == NFS_SUPER_MAGIC || type == CIFS_TYPE || type == SMB2_TYPE)
        return -EINVAL;
    int result = take(fd);
    if (result < 0 || type != OVERLAYFS_SUPER_MAGIC)
        return result;
    /* A mapping outlives its descriptor, and then holds only the upper file. */
    lease->on_overlay = true;
    lease->upper = overlay_open_upper(fd);
    result = lease->upper < 0 ? lease->upper : take(lease->upper);
    if (result == 0 || result == -EAGAIN)
        return result;
    lease->misses_mappings = result != -ENOENT;
    close_fd(&lease->upper);
    return 0;
}

int lease_confirm(const struct lease *lease)
{
    /* Unlike F_GETLEASE, this also sees a writer that has not got as far as breaking it. */
    int result = take(lease->fd);
    return result < 0 || lease->upper < 0 ? result : take(lease->upper);
}

static void release(int *fd)
{
    /* A child between fork and exec would keep it past the close. Fails if none was granted. */
    if (*fd >= 0)
        (void)fcntl(*fd, F_SETLEASE, F_UNLCK);
    close_fd(fd);
}

void lease_release(struct lease *lease)
{
    release(&lease->upper);
    release(&lease->fd);
}
