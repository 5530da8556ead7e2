/* The operations below sink/. */
#pragma once

#include "vfs/common/vfs.h"

extern const struct fuse_lowlevel_ops sink_operations;

struct stat sink_root_status(struct filesystem *fs);
/* With a reference. */
void describe_sink_root(struct filesystem *fs, struct fuse_entry_param *entry);
ssize_t write_to_sink(const struct fuse_file_info *info, const char *bytes, size_t size,
                      off_t offset);
/* Drops references to a node or a sink entry. */
void forget_id(struct filesystem *fs, fuse_ino_t id, uint64_t references);
/* Frees the handles that were open at unmount. Their streams are the sink's to close. */
void sink_handles_free(struct filesystem *fs);
