#include "vfs/mirror/mirror.h"

#include "vfs/common/io.h"
#include "vfs/common/listing.h"
#include "vfs/common/lookup.h"
#include "vfs/common/open.h"
#include "vfs/common/status.h"
#include "vfs/common/subject.h"
#include "vfs/common/xattrs.h"
#include "vfs/mirror/files.h"
#include "vfs/mirror/metadata.h"
#include "vfs/mirror/names.h"
#include "vfs/mirror/xattrs.h"

static const struct fuse_lowlevel_ops operations = {
    .lookup = source_lookup,
    .getattr = source_getattr,
    .readlink = source_readlink,
    .rmdir = source_rmdir,
    .read = source_read,
    .flush = source_flush,
    .release = source_release,
    .fsync = source_fsync,
    .opendir = source_opendir,
    .readdir = source_readdir,
    .readdirplus = source_readdirplus,
    .releasedir = source_releasedir,
    .getxattr = source_getxattr,
    .listxattr = source_listxattr,
    .copy_file_range = source_copy_file_range,
    .lseek = source_lseek,
    .fsyncdir = source_fsync,
    .setattr = mirror_setattr,
    .mknod = mirror_mknod,
    .mkdir = mirror_mkdir,
    .symlink = mirror_symlink,
    .link = mirror_link,
    .unlink = mirror_unlink,
    .rename = mirror_rename,
    .open = mirror_open,
    .create = mirror_create,
    .write = mirror_write,
    .fallocate = mirror_fallocate,
    .setxattr = mirror_setxattr,
    .removexattr = mirror_removexattr,
};

const struct area mirror_area = {.operations = &operations, .write = mirror_write_bytes};
