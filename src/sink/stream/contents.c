#include "sink/stream/contents.h"

#include "base/magic.h"
#include "base/os/files.h"
#include "base/text.h"
#include "base/unpack.h"
#include "sink/route/router.h"
#include "sink/stream/unpacker.h"

#define XZ_START "\3757zXZ"
#define CPIO_START "07070"
#define LZ4_START "\x04\x22\x4d\x18"

enum { HEAD_SIZE = 65536, SHORTEST_HOLE = 16, LARGEST_EMPTY_ARCHIVE = 1024 };

/* Also where `bytes` are only the start of it. */
static bool starts_like(struct slice bytes, const char *magic)
{
    return bytes.size > 0 && memcmp(bytes.data, magic, MIN(bytes.size, strlen(magic))) == 0;
}

/* A first write may be shorter than a magic number, and that of bzip2 is text. */
static bool starts_packed(struct slice bytes)
{
    const size_t bzip2_header = 4;
    enum packing packing = packing_of_start(bytes);
    if (packing == PACKING_BZIP2)
        return bytes.size > bzip2_header &&
               (starts_like(slice_from(bytes, bzip2_header), "1AY&SY") ||
                starts_like(slice_from(bytes, bzip2_header), "\x17rE8P"));
    return packing != PACKING_NONE ||
           (bytes.size > 1 && (starts_like(bytes, ZSTD_MAGIC) || starts_like(bytes, XZ_START) ||
                               starts_like(bytes, LZ4_START)));
}

/* Whether it is lines of text in spite of its NULs. Binary formats have other control bytes, or a
 * header of many padded fields, as tar has; in UTF-16, NULs come close together. */
static bool has_only_stray_nuls(struct slice bytes)
{
    enum {
        MOST_RUNS_IN_FIRST_LINE = 4,
        LONGEST_RUN = 255,
        BYTES_PER_RUN = 3,
        BYTES_PER_CONTROL = 100
    };
    size_t nuls = 0;
    size_t runs = 0;
    size_t run = 0;
    size_t controls = 0;
    bool has_line = false;
    if (!bytes.data[0] || starts_like(bytes, CPIO_START))
        return false;
    for (size_t i = 0; i < bytes.size; i++) {
        run = bytes.data[i] ? 0 : run + 1;
        nuls += run > 0;
        runs += run == 1;
        controls += run == 0 && is_foreign_to_text(bytes.data[i]);
        has_line |= bytes.data[i] == '\n';
        if (run > LONGEST_RUN || (!has_line && runs > MOST_RUNS_IN_FIRST_LINE))
            return false;
    }
    const size_t others = bytes.size - nuls;
    return has_line && nuls <= others && runs <= others / BYTES_PER_RUN &&
           controls <= others / BYTES_PER_CONTROL;
}

bool starts_as_binary(struct slice bytes)
{
    return (memchr(bytes.data, '\0', bytes.size) && !has_only_stray_nuls(bytes)) ||
           starts_like(bytes, UTF16_LITTLE_BOM) || starts_like(bytes, UTF16_BIG_BOM) ||
           starts_packed(bytes);
}

/* With one entry, whose size in the central directory is 0. */
static bool is_empty_zip(struct slice bytes)
{
    const size_t size_at = 24;
    const char *entry =
        starts_like(bytes, "PK\3\4") ? memmem(bytes.data, bytes.size, "PK\1\2", 4) : NULL;
    const size_t rest = entry ? bytes.size - (size_t)(entry - bytes.data) : 0;
    return rest > size_at + 4 && memcmp(entry + size_at, "\0\0\0", 4) == 0 &&
           !memmem(entry + 4, rest - 4, "PK\1\2", 4);
}

bool is_empty_archive(int fd, const char *name)
{
    const size_t empty_xz = 32;
    const size_t empty_bzip2 = 14;
    char bytes[LARGEST_EMPTY_ARCHIVE];
    ssize_t size = pread_all(fd, bytes, sizeof bytes, 0);
    if (size <= 0 || size == sizeof bytes)
        return false;
    const struct slice all = {bytes, (size_t)size};
    const enum packing packing = packing_of_start(all);
    /* These two unpack a large block at once, so their size must tell. */
    if (packing == PACKING_XZ || packing == PACKING_BZIP2)
        return all.size == (packing == PACKING_XZ ? empty_xz : empty_bzip2);
    if (is_empty_zip(all))
        return true;
    if (!name[unpacked_length(name)])
        return false;
    AUTO_UNPACKER struct unpacker *unpacker = unpacker_new(fd, name);
    return unpacker_read(unpacker, bytes, 1, 0, &(struct error){0}) == 0;
}

/* In text, NULs are the holes that copytruncate or a crash leaves. */
struct text_test {
    size_t others, run; /* bytes that are no NUL, and the NULs since the last */
    char last;
};

static bool may_be_text(struct text_test *test, struct slice bytes)
{
    struct slice text = bytes;
    while (test->others == 0 && text.size > 0 && !text.data[0])
        text = slice_from(text, 1);
    if (test->others == 0 && memchr(text.data, '\0', text.size) && has_only_stray_nuls(text))
        test->others = HEAD_SIZE;
    for (size_t i = 0; i < bytes.size && test->others < HEAD_SIZE; i++) {
        if (!bytes.data[i]) {
            test->run++;
            continue;
        }
        if (test->run > 0 && test->run < SHORTEST_HOLE && test->others > 0 && test->last != '\n')
            return false;
        *test = (struct text_test){test->others + 1, 0, bytes.data[i]};
    }
    return true;
}

/* Looks at `most` bytes at most. EILSEQ if the fault is in the content. */
static int examine(int fd, const char *name, bool tests_text, int64_t most, struct error *cause)
{
    AUTO_UNPACKER struct unpacker *unpacker = unpacker_new(fd, name);
    AUTO_FREE char *bytes = xreallocarray(NULL, 1, HEAD_SIZE);
    struct text_test test = {.others = tests_text ? 0 : HEAD_SIZE};
    for (int64_t offset = 0; offset < most; offset += HEAD_SIZE) {
        ssize_t size = unpacker_read(unpacker, bytes, HEAD_SIZE, offset, cause);
        if (size < 0)
            return (int)size;
        bool is_end = size < HEAD_SIZE;
        if (!may_be_text(&test, (struct slice){bytes, (size_t)size}) ||
            (is_end && test.run > 0 && test.last != '\n' && test.others < HEAD_SIZE))
            return FAIL(cause, -EILSEQ, NOT_TEXT);
        if (is_end || (test.others >= HEAD_SIZE && !unpacker_converts(unpacker)))
            break;
    }
    return 0;
}

bool is_plainly_binary(int fd, const char *name)
{
    struct error cause;
    return packing_of_name(name) == PACKING_NONE &&
           examine(fd, name, true, 2 * (int64_t)HEAD_SIZE, &cause) == -EILSEQ &&
           text_equals(cause.message, NOT_TEXT);
}

int stays_whole(const struct profile *profile, int fd, const char *name, bool was_whole,
                struct error *cause)
{
    *cause->message = '\0';
    if (profile->format == FORMAT_WHOLE_FILE)
        return 1;
    if (was_whole && !profile_needs_fields(profile)) {
        AUTO_FREE char *bytes = xreallocarray(NULL, 1, HEAD_SIZE);
        ssize_t size = pread_all(fd, bytes, HEAD_SIZE, 0);
        return size < 0 ? (int)size : starts_as_binary((struct slice){bytes, (size_t)size});
    }
    int result = examine(fd, name, was_whole, INT64_MAX, cause);
    return result == -EILSEQ ? 1 : result;
}
