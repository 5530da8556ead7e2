/* Functions fail with a negative errno. Where a person will read the cause, they also fill in
 * a struct error. */
#pragma once

#include <errno.h>

#include "base/memory.h"

struct error {
    char message[1024];
};

void error_format(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);
void error_format_code(struct error *error, int code, const char *format, ...) PRINTF_LIKE(3, 4);

/* Sets the message and yields `code`. */
#define FAIL(error, code, ...) (error_format(error, __VA_ARGS__), (code))

/* Like FAIL, and ends the message with what `code` means. */
#define FAIL_CODE(error, code, ...)                                                                \
    __extension__({                                                                                \
        int failure_ = (code);                                                                     \
        error_format_code(error, failure_, __VA_ARGS__);                                           \
        failure_;                                                                                  \
    })

/* The failure of the system call just made. */
static inline int last_error(void)
{
    int code = -errno;
    return code < 0 ? code : -EIO;
}

/* Turns the 0 or -1 of a system call into 0 or a negative errno. */
static inline int checked(long result)
{
    return result < 0 ? last_error() : 0;
}

/* Turns the descriptor or -1 of a system call into a descriptor or a negative errno. */
static inline int checked_fd(long result)
{
    return result < 0 ? last_error() : (int)result;
}

const char *error_text(int code);
