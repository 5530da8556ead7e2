#include "sink/follow/log_text.h"

#include <unistd.h>

#include "base/text.h"

enum { FIRST_PIECE = 16, PIECE = 65536 };

static ssize_t read_decoded(struct log_text *text, void *bytes, size_t size, int64_t offset)
{
    if (text->decoder && offset < text->decoded) {
        unpacker_free(&text->decoder);
        text->decoder = NULL;
    }
    if (!text->decoder)
        text->decoder = unpacker_new(text->fd, packing_extension(unpacked_packing(text->stored)));
    text->decoded = offset;
    return unpacker_read(text->decoder, bytes, size, offset, &text->cause);
}

static ssize_t read_text(void *context, void *bytes, size_t size, int64_t offset)
{
    struct log_text *text = context;
    if (*text->interrupts)
        return -EINTR;
    return text->is_utf16
               ? read_decoded(text, bytes, size, offset)
               : unpacked_read(text->stored, bytes, size, text->start + offset, &text->cause);
}

static int skip_zeros(struct log_text *text, int fd)
{
    AUTO_FREE char *piece = xreallocarray(NULL, 1, PIECE);
    for (size_t size = FIRST_PIECE;; size = PIECE) {
        const ssize_t got = read_text(text, piece, size, 0);
        text->is_packed = unpacked_packing(text->stored) != PACKING_NONE;
        if (got <= 0)
            return (int)got;
        text->is_utf16 = text->start == 0 && starts_as_utf16((struct slice){piece, (size_t)got});
        text->is_packed |= text->is_utf16;
        ssize_t zeros = 0;
        while (zeros < got && !piece[zeros])
            zeros++;
        text->start += zeros;
        if (zeros < got)
            return 0;
        /* After a failure, reading tells. */
        const int64_t data = text->is_packed ? -1 : lseek(fd, text->start, SEEK_DATA);
        text->start = MAX(text->start, data);
    }
}

int log_text_open(struct log_text *text, int fd, const atomic_bool *interrupts)
{
    int result = file_status_at(fd, "", &text->status);
    if (result < 0)
        return result;
    text->interrupts = interrupts;
    text->fd = fd;
    text->stored = unpacked_of_fd(fd, text->status.stat.st_size);
    text->content = unpacked_new(read_text, text, text->status.stat.st_size);
    result = skip_zeros(text, fd);
    char last = '\n';
    text->is_padded = !text->is_packed && text->status.stat.st_size > 0 &&
                      pread_all(fd, &last, 1, text->status.stat.st_size - 1) == 1 && !last;
    return result;
}

static int measure_packed(struct log_text *text)
{
    AUTO_FREE char *piece = xreallocarray(NULL, 1, PIECE);
    text->end = (struct position){.id = text->status.id};
    for (;;) {
        const ssize_t got =
            unpacked_read(text->content, piece, PIECE, text->end.offset, &(struct error){0});
        if (got <= 0)
            return (int)got;
        position_advance(&text->end, &text->windows, (struct slice){piece, (size_t)got});
    }
}

int log_text_measure(struct log_text *text)
{
    if (text->is_packed)
        return measure_packed(text);
    const int64_t size = size_without_padding(text->fd, text->status.stat.st_size);
    int result = position_take(text->content, text->status.id, MAX(0, size - text->start),
                               &text->end, &text->windows, &(struct error){0});
    /* Its head and its tail may be from before and after a truncation. */
    if (result == 0 && (result = log_text_holds(text, &text->end)) > 0)
        return 0;
    return result == 0 || result == -ENODATA ? -EAGAIN : result;
}

struct slice log_text_head(const struct log_text *text)
{
    return (struct slice){text->windows.head,
                          (size_t)MIN(text->end.offset, (int64_t)POSITION_WINDOW)};
}

int log_text_holds(struct log_text *text, const struct position *position)
{
    if (text->is_packed && text->end.offset > 0 && position->offset >= text->end.offset)
        return position->offset == text->end.offset && position->head == text->end.head &&
               position->tail == text->end.tail;
    enum position_fit fit = POSITION_FOREIGN;
    int result = position_check(position, text->content, &fit, NULL, &(struct error){0});
    return result < 0 ? result : fit == POSITION_FITS;
}

const char *log_text_cause(const struct log_text *text, int failure)
{
    return failure == -EILSEQ && *text->cause.message ? text->cause.message : error_text(failure);
}

void log_text_close(struct log_text *text)
{
    unpacked_free(&text->content);
    unpacked_free(&text->stored);
    if (text->decoder)
        unpacker_free(&text->decoder);
}
