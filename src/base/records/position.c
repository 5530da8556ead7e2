#include "base/records/position.h"

#include <inttypes.h>

#include "base/hash.h"
#include "base/text.h"

static size_t window_at(int64_t offset)
{
    return (size_t)MIN(offset, (int64_t)POSITION_WINDOW);
}

static uint64_t hash_window(const char *window, int64_t offset)
{
    return offset > 0 ? hash_bytes(window, window_at(offset)) : 0;
}

void position_advance(struct position *position, struct position_windows *windows,
                      struct slice bytes)
{
    if (bytes.size == 0)
        return;
    const size_t before = window_at(position->offset);
    position->offset += (int64_t)bytes.size;
    const size_t after = window_at(position->offset);
    if (after > before) {
        memcpy(windows->head + before, bytes.data, after - before);
        position->head = hash_window(windows->head, position->offset);
    }
    const size_t fresh = MIN(bytes.size, after);
    memmove(windows->tail, windows->tail + before - (after - fresh), after - fresh);
    memcpy(windows->tail + after - fresh, bytes.data + bytes.size - fresh, fresh);
    position->tail = hash_window(windows->tail, position->offset);
}

/* With the head in place. It never reads backwards, which is slow in a packed file. */
static int read_tail(struct unpacked *file, int64_t offset, struct position_windows *windows,
                     struct error *cause)
{
    const size_t size = window_at(offset);
    const size_t fresh = window_at(offset - (int64_t)size);
    memcpy(windows->tail, windows->head + fresh, size - fresh);
    ssize_t got = fresh > 0 ? unpacked_read(file, windows->tail + size - fresh, fresh,
                                            offset - (int64_t)fresh, cause)
                            : 0;
    return got < 0 ? (int)got : (size_t)got < fresh ? -ENODATA : 0;
}

static int read_head(struct unpacked *file, int64_t offset, struct position_windows *windows,
                     struct error *cause)
{
    ssize_t got = offset > 0 ? unpacked_read(file, windows->head, window_at(offset), 0, cause) : 0;
    return got < 0 ? (int)got : (size_t)got < window_at(offset) ? -ENODATA : 0;
}

int position_take(struct unpacked *file, struct file_id id, int64_t offset,
                  struct position *position, struct position_windows *windows, struct error *cause)
{
    struct position_windows found = {0};
    int result = read_head(file, offset, &found, cause);
    if (result == 0)
        result = read_tail(file, offset, &found, cause);
    if (result < 0)
        return result == -ENODATA ? FAIL(cause, result, "it has become shorter") : result;
    *position = (struct position){id, offset, hash_window(found.head, offset),
                                  hash_window(found.tail, offset)};
    if (windows)
        *windows = found;
    return 0;
}

int position_check(const struct position *position, struct unpacked *file, enum position_fit *fit,
                   struct position_windows *windows, struct error *cause)
{
    struct position_windows found = {0};
    *fit = POSITION_FOREIGN;
    int result = read_head(file, position->offset, &found, cause);
    if (result < 0 || hash_window(found.head, position->offset) != position->head)
        return result == -ENODATA ? 0 : result;
    result = read_tail(file, position->offset, &found, cause);
    if (result == -ENODATA)
        *fit = POSITION_BEYOND;
    if (result < 0 || hash_window(found.tail, position->offset) != position->tail)
        return result == -ENODATA ? 0 : result;
    *fit = POSITION_FITS;
    if (windows)
        *windows = found;
    return 0;
}

struct position_text position_format(const struct position *position)
{
    struct position_text out;
    text_format(out.text, sizeof out.text,
                "%" PRIx64 "-%" PRIx64 "-%" PRIx64 "-%" PRIx64 "-%" PRIx64, position->id.inode,
                (uint64_t)position->id.birth_ns, (uint64_t)position->offset, position->head,
                position->tail);
    return out;
}

bool position_parse(const char *text, struct position *position)
{
    uint64_t numbers[5] = {0};
    const char *rest = text;
    for (size_t i = 0; i < COUNT_OF(numbers) && *rest; i++) {
        char *end = NULL;
        numbers[i] = strtoull(rest, &end, 16);
        rest = *end ? end + 1 : end;
    }
    *position = (struct position){{.inode = numbers[0], .birth_ns = (int64_t)numbers[1]},
                                  (int64_t)numbers[2],
                                  numbers[3],
                                  numbers[4]};
    return position->offset >= 0 && text_equals(position_format(position).text, text);
}
