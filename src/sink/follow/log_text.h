/* The text of a log file as it is at one moment: unpacked, in UTF-8, and without the NULs that
 * copytruncate leaves at its start under a writer that does not append, or a mapping at its end.
 * For one thread. */
#pragma once

#include <stdatomic.h>

#include "base/records/position.h"
#include "sink/stream/unpacker.h"

/* Starts zeroed, and stays where it is. */
struct log_text {
    struct file_status status;
    struct unpacked *content; /* by the text's offsets */
    bool is_packed;           /* or in UTF-16; either way, it can be read only from its start */
    bool is_utf16;
    bool is_padded; /* with NULs, so it can grow with no change of size or time, and no event */
    /* After log_text_measure. */
    struct position end;
    struct position_windows windows;
    /* Private. */
    struct unpacked *stored;
    struct unpacker *decoder;
    int fd;
    int64_t start, decoded;
    const atomic_bool *interrupts;
    struct error cause;
};

/* Borrows `fd` and `interrupts`. While that is set, reads fail with EINTR. */
int log_text_open(struct log_text *text, int fd, const atomic_bool *interrupts);
/* Reads all of a packed one. EAGAIN if it is being truncated. */
int log_text_measure(struct log_text *text);
struct slice log_text_head(const struct log_text *text);
/* 1 if it has the bytes before `position`, or else 0. */
int log_text_holds(struct log_text *text, const struct position *position);
/* For a failure of any of these, or of reading `content`. */
const char *log_text_cause(const struct log_text *text, int failure);
void log_text_close(struct log_text *text);
#define AUTO_LOG_TEXT __attribute__((cleanup(log_text_close)))
