/* The operations that the mirror and the views serve alike, to start their tables with. */
#pragma once

#include "mount/common/io.h"
#include "mount/common/listing.h"
#include "mount/common/lookup.h"
#include "mount/common/open.h"
#include "mount/common/status.h"
#include "mount/common/subject.h"
#include "mount/common/xattrs.h"

/* Those that an outbox shares too. */
#define SOURCE_READING                                                                             \
    .read = source_read, .flush = source_flush, .release = source_release, .fsync = source_fsync,  \
    .opendir = source_opendir, .readdir = source_readdir, .readdirplus = source_readdirplus,       \
    .releasedir = source_releasedir, .listxattr = source_listxattr,                                \
    .copy_file_range = source_copy_file_range, .lseek = source_lseek, .fsyncdir = source_fsync

#define SOURCE_OPERATIONS                                                                          \
    SOURCE_READING, .lookup = source_lookup, .getattr = source_getattr,                            \
                    .readlink = source_readlink, .rmdir = source_rmdir,                            \
                    .getxattr = source_getxattr
