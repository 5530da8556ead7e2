#include "sink/stream/members.h"

#include "base/magic.h"
#include "base/text.h"
#include "base/unpack.h"
#include "sink/route/cut.h"
#include "sink/stream/contents.h"

#define DEFLATED_GZIP_START "\x1f\x8b\x08"
#define MOST_FIRST_TEXT (8 * MIB)

enum { PIECE = 65536, MOST_FALSE_STARTS = 16 };

static bool starts_with(struct slice bytes, const char *magic)
{
    return bytes.size >= strlen(magic) && memcmp(bytes.data, magic, strlen(magic)) == 0;
}

bool starts_as_member(struct slice bytes)
{
    return starts_with(bytes, DEFLATED_GZIP_START) || starts_with(bytes, ZSTD_MAGIC);
}

/* Takes one off `bytes` and adds its text, or changes neither. EAGAIN if it is unfinished. */
static int unpack_member(struct slice *bytes, struct buffer *text, size_t most, struct error *cause)
{
    const enum packing packing = packing_of_start(*bytes);
    if (packing != PACKING_GZIP && packing != PACKING_ZSTD)
        return FAIL(cause, bytes->size < PACKING_MAGIC_SIZE ? -EAGAIN : -EILSEQ,
                    "it cannot be unpacked: it lies among members, and is none");
    AUTO_UNPACK struct unpack *unpack = unpack_new(packing, 0);
    const size_t before = text->size;
    for (struct slice rest = *bytes; text->size - before <= most;) {
        ssize_t size = unpack_step(unpack, &rest, buffer_reserve(text, PIECE), PIECE, cause);
        text->size += (size_t)MAX(size, 0);
        if (size >= 0 && unpack_end(unpack, cause) == 0) {
            *bytes = rest;
            return 0;
        }
        if (size < 0 || (size == 0 && rest.size == 0)) {
            text->size = before;
            return size < 0 ? -EILSEQ : -EAGAIN;
        }
    }
    text->size = before;
    return FAIL(cause, -EILSEQ, "it unpacks to too much");
}

enum first_member first_member_of(struct slice bytes)
{
    AUTO_BUFFER struct buffer text = {0};
    if (!starts_as_member(bytes))
        return FIRST_MEMBER_NONE;
    bytes.size = MIN(bytes.size, (size_t)LARGEST_FIRST_MEMBER);
    int result = unpack_member(&bytes, &text, MOST_FIRST_TEXT, &(struct error){0});
    if (result == -EAGAIN && bytes.size < LARGEST_FIRST_MEMBER)
        return FIRST_MEMBER_UNFINISHED;
    return text.size > 0 && !starts_as_binary(buffer_slice(&text)) ? FIRST_MEMBER_TEXT
                                                                   : FIRST_MEMBER_NONE;
}

enum first_member first_member_in(const struct journal_file *file, int64_t from, int64_t until)
{
    AUTO_JOURNAL_BYTES struct journal_bytes first = {0};
    return journal_file_read(file, from, MIN(until, from + LARGEST_FIRST_MEMBER), &first) < 0
               ? FIRST_MEMBER_NONE
               : first_member_of(first.bytes);
}

/* NULs pad archives, and plain lines come once a logger has been told to stop packing. */
static int take_member(struct slice *bytes, struct buffer *text, struct error *cause)
{
    size_t size = 0;
    while (size < bytes->size && !bytes->data[size])
        size++;
    if (size > 0) {
        *bytes = slice_from(*bytes, size);
        return 0;
    }
    while (size < bytes->size && bytes->data[size] != '\n' &&
           !is_foreign_to_text(bytes->data[size]))
        size++;
    if (size == bytes->size)
        return FAIL(cause, -EAGAIN, "it is an unfinished line among packed members");
    if (bytes->data[size] != '\n' || packing_of_start(*bytes) == PACKING_ZSTD)
        return unpack_member(bytes, text, SIZE_MAX, cause);
    buffer_add(text, bytes->data, size + 1);
    *bytes = slice_from(*bytes, size + 1);
    return 0;
}

/* Up to the next sound member; 0 while that is not known. Too much is given up in parts, each of
 * which ends before a byte that starts no line. */
static size_t size_of_damage(struct slice bytes, bool is_all)
{
    AUTO_BUFFER struct buffer text = {0};
    size_t last_control = 0;
    unsigned false_starts = 0;
    for (size_t at = 1; at < bytes.size; at++) {
        struct slice rest = slice_from(bytes, at);
        if (*rest.data && is_foreign_to_text(*rest.data))
            last_control = at;
        if (at >= RECORD_MAX_SIZE)
            return last_control > at / 2 ? last_control : at;
        if (starts_as_member(rest) &&
            (++false_starts > MOST_FALSE_STARTS ||
             unpack_member(&rest, &text, SIZE_MAX, &(struct error){0}) == 0))
            return at;
    }
    return is_all ? bytes.size : 0;
}

void members_read(struct members *members, struct slice bytes, bool is_all, size_t enough)
{
    struct slice rest = bytes;
    int result = 0;
    while (rest.size > 0 && members->text.size <= enough &&
           (result = take_member(&rest, &members->text, &members->cause)) == 0)
        ARRAY_PUSH(&members->ends,
                   ((struct member_end){bytes.size - rest.size, members->text.size}));
    if (result == -EAGAIN && !is_all && rest.size <= RECORD_MAX_SIZE)
        return;
    if (result == -EAGAIN && rest.size > RECORD_MAX_SIZE)
        error_format(&members->cause, "it is over 16 MiB");
    if (result < 0)
        members->damaged = (struct slice){rest.data, size_of_damage(rest, is_all)};
    members->has_more =
        rest.size > members->damaged.size && (result == 0 || members->damaged.size > 0);
}

struct member_end members_end_within(const struct members *members, size_t text)
{
    size_t count = members->ends.count;
    while (count > 0 && members->ends.items[count - 1].text > text)
        count--;
    return count > 0 ? members->ends.items[count - 1] : (struct member_end){0};
}

void members_free(struct members *members)
{
    buffer_free(&members->text);
    free(members->ends.items);
}
