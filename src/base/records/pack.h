/* Compresses a log in parts that can be unpacked alone, with a table of the times in each. To other
 * programs it is plain gzip or zstd. pack.c explains the format. */
#pragma once

#include <stdatomic.h>

#include "base/records/record_times.h"
#include "base/sha256.h"
#include "base/unpack.h"

struct pack_request {
    int from;             /* is read from its start to its end */
    int to;               /* is written at its position; if negative, nothing is */
    enum packing packing; /* gzip or zstd */
    struct record_rules rules;
    const atomic_bool *stopping; /* or NULL */
};

struct packed {
    int64_t size, stored_size;
    struct digest stored_digest;
    struct time_span times;
};

/* The same bytes and rules give the same output, with one version of the libraries. The reference
 * time changes it only where it changes a record's time. ECANCELED once `stopping` is set; EINVAL
 * for bad rules. */
int pack(const struct pack_request *request, struct packed *packed);

struct pack_part {
    int64_t stored_offset, stored_size;
    int64_t offset, size;   /* unpacked */
    struct time_span times; /* of all its lines */
    /* That of its first line, which may be of a record before it. NEVER if it starts with lines
     * that come before the file's first time. */
    int64_t first_time;
};

struct pack_table {
    enum packing packing;
    ARRAY(struct pack_part) parts;
    int64_t size; /* of all parts, unpacked */
    struct time_span times;
    struct record_rules rules; /* that those were read by, with no reference */
    unsigned flags;
    uint64_t zone_mark;
    struct buffer bytes; /* what `rules` borrows from */
};

/* Like pread_all: short only at the end, and a negative errno for a failure. */
typedef ssize_t pack_reader(void *context, void *bytes, size_t size, int64_t offset);
/* One whose context points to a descriptor. */
ssize_t pack_read_fd(void *context, void *bytes, size_t size, int64_t offset);

/* Of a file of `stored_size` bytes, in one read, or two for a large file. ENODATA if it has no
 * sound table. */
int pack_table_read(pack_reader *read, void *context, int64_t stored_size,
                    struct pack_table *table);
void pack_table_free(struct pack_table *table);
#define AUTO_PACK_TABLE __attribute__((cleanup(pack_table_free)))

/* Whether reading the records by `rules` would give the table's times. */
bool pack_table_fits(const struct pack_table *table, const struct record_rules *rules);
/* For rules that fit: false if the part has no record from `since` to before `until`. */
bool pack_part_may_hold(const struct pack_part *part, const struct record_rules *rules,
                        int64_t since, int64_t until);

/* The earliest and latest record time of an open file, plain or in any packing: from its table if
 * that fits, and else by reading it all. Fails as pack does, and with EILSEQ if it is damaged. */
int file_time_span(int fd, const struct record_rules *rules, const atomic_bool *stopping,
                   struct time_span *span);
