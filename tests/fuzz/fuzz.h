/* What the libFuzzer targets share. */
#pragma once

#include <stdint.h>
#include <stdlib.h>

#include "base/buffer.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline void require(bool holds)
{
    if (!holds)
        abort();
}

/* The first line of `input` as a string, which the caller frees. */
static inline char *take_line(struct slice *input)
{
    const char *end = memchr(input->data, '\n', input->size);
    size_t size = end ? (size_t)(end - input->data) : input->size;
    char *line = xmemdup(input->data, size);
    *input = slice_from(*input, size + (end != NULL));
    return line;
}
