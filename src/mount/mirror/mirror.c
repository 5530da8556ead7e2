#include "mount/mirror/mirror.h"

#include "mount/common/io.h"
#include "mount/common/listing.h"
#include "mount/common/lookup.h"
#include "mount/common/open.h"
#include "mount/common/operations.h"
#include "mount/common/status.h"
#include "mount/common/subject.h"
#include "mount/common/xattrs.h"
#include "mount/mirror/files.h"
#include "mount/mirror/metadata.h"
#include "mount/mirror/names.h"
#include "mount/mirror/xattrs.h"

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
