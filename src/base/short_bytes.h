/* For a few bytes at a time, where a call to libc would cost more than the work. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"

static inline uint64_t load_8(const char *at)
{
    uint64_t word = 0;
    memcpy(&word, at, sizeof word);
    return word;
}

static inline uint32_t load_4(const char *at)
{
    uint32_t word = 0;
    memcpy(&word, at, sizeof word);
    return word;
}

/* Up to 8 bytes as a number, which differs for different bytes of the same size. */
static inline uint64_t load_up_to_8(const char *at, size_t size)
{
    if (size >= 4)
        return (uint64_t)load_4(at) << 32 | load_4(at + size - 4);
    const unsigned char *bytes = (const unsigned char *)at;
    return size == 0 ? 0
                     : (uint64_t)bytes[0] << 16 | (uint64_t)bytes[size / 2] << 8 | bytes[size - 1];
}

static inline bool short_equals(struct slice a, struct slice b)
{
    if (a.size != b.size)
        return false;
    if (a.size <= 8)
        return load_up_to_8(a.data, a.size) == load_up_to_8(b.data, a.size);
    for (size_t at = 0; at + 8 < a.size; at += 8)
        if (load_8(a.data + at) != load_8(b.data + at))
            return false;
    return load_8(a.data + a.size - 8) == load_8(b.data + a.size - 8);
}

/* Adds the bytes to `hash`, whose top bits are the good ones. Not to be stored: it differs between
 * processors. */
static inline uint64_t short_hash(uint64_t hash, struct slice bytes)
{
    const uint64_t golden_ratio = 0x9e3779b97f4a7c15ULL;
    for (; bytes.size > 8; bytes = slice_from(bytes, 8))
        hash = (hash ^ hash >> 32 ^ load_8(bytes.data)) * golden_ratio;
    return (hash ^ hash >> 32 ^ load_up_to_8(bytes.data, bytes.size)) * golden_ratio;
}
