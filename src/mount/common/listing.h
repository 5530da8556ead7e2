/* Reading the source's directories. */
#pragma once

#include "mount/common/vfs.h"

/* For a directory that the last server had open. */
void listing_resume(struct vfs *vfs, struct handle *handle);
void listing_dispose(struct handle *handle);
void source_opendir(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info);
void source_releasedir(fuse_req_t request, fuse_ino_t id UNUSED, struct fuse_file_info *info);
void source_readdir(fuse_req_t request, fuse_ino_t id UNUSED, size_t size, off_t offset,
                    struct fuse_file_info *info);
void source_readdirplus(fuse_req_t request, fuse_ino_t id UNUSED, size_t size, off_t offset,
                        struct fuse_file_info *info);
