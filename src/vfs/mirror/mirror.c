#include "vfs/mirror/mirror.h"

#include "vfs/common/io.h"
#include "vfs/common/listing.h"
#include "vfs/common/lookup.h"
#include "vfs/common/open.h"
#include "vfs/common/operations.h"
#include "vfs/common/status.h"
#include "vfs/common/subject.h"
#include "vfs/common/xattrs.h"
#include "vfs/mirror/files.h"
#include "vfs/mirror/metadata.h"
#include "vfs/mirror/names.h"
#include "vfs/mirror/xattrs.h"

static const struct fuse_lowlevel_ops operations = {
    SOURCE_OPERATIONS,           .setattr = mirror_setattr,
    .mknod = mirror_mknod,       .mkdir = mirror_mkdir,
    .symlink = mirror_symlink,   .link = mirror_link,
    .unlink = mirror_unlink,     .rename = mirror_rename,
    .open = mirror_open,         .create = mirror_create,
    .write = mirror_write,       .fallocate = mirror_fallocate,
    .setxattr = mirror_setxattr, .removexattr = mirror_removexattr,
};

const struct area mirror_area = {.operations = &operations, .write = mirror_write_bytes};
