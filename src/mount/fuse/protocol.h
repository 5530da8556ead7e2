/* The parts of the kernel's protocol that are newer than <linux/fuse.h> may be. */
#pragma once

#include <linux/fuse.h>
#include <stdint.h>
#include <sys/ioctl.h>

/* Its request starts as that of a getattr does. */
#define PROTOCOL_STATX 52

struct protocol_time {
    int64_t seconds;
    uint32_t nanoseconds, unused;
};

struct protocol_statx_out {
    uint64_t valid_seconds;
    uint32_t valid_nanoseconds, flags;
    uint64_t spare[2];
    uint32_t mask, block_size;
    uint64_t attributes;
    uint32_t links, uid, gid;
    uint16_t mode, padding;
    uint64_t inode, size, blocks, attributes_mask;
    struct protocol_time accessed, born, changed, modified;
    uint32_t special_major, special_minor, device_major, device_minor;
    uint64_t unused[14];
};
_Static_assert(sizeof(struct protocol_statx_out) == 288, "statx's reply");

/* Flags of the handshake. The upper half travels in `flags2`. */
#define PROTOCOL_KILLPRIV_V2 (UINT64_C(1) << 28)
#define PROTOCOL_EXTENDED_FLAGS (UINT64_C(1) << 30)
#define PROTOCOL_DIRECT_IO_ALLOW_MMAP (UINT64_C(1) << 36)
#define PROTOCOL_PASSTHROUGH (UINT64_C(1) << 37)

struct protocol_init_in {
    uint32_t major, minor, max_readahead, flags;
    uint32_t flags2; /* only with PROTOCOL_EXTENDED_FLAGS */
};

struct protocol_init_out {
    uint32_t major, minor, max_readahead, flags;
    uint16_t max_background, congestion_threshold;
    uint32_t max_write, time_gran;
    uint16_t max_pages, map_alignment;
    uint32_t flags2, max_stack_depth;
    uint32_t unused[6];
};
_Static_assert(sizeof(struct protocol_init_out) == sizeof(struct fuse_init_out), "init's reply");

#define PROTOCOL_OPEN_PASSTHROUGH (1U << 7)

struct protocol_open_out {
    uint64_t fh;
    uint32_t open_flags;
    int32_t backing_id;
};
_Static_assert(sizeof(struct protocol_open_out) == sizeof(struct fuse_open_out), "open's reply");

struct protocol_backing_map {
    int32_t fd;
    uint32_t flags;
    uint64_t padding;
};
#define PROTOCOL_BACKING_OPEN _IOW(229, 1, struct protocol_backing_map)
#define PROTOCOL_BACKING_CLOSE _IOW(229, 2, uint32_t)
