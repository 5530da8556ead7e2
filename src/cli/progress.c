#include "cli/progress.h"

#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "base/text.h"

enum { TERMINAL_WIDTH = 79 };

static atomic_bool is_shown;

void progress_clear(void)
{
    if (atomic_exchange(&is_shown, false))
        (void)fprintf(stderr, "\r%*s\r", TERMINAL_WIDTH, "");
}

void progress_show(const char *text)
{
    if (!isatty(STDERR_FILENO))
        return;
    progress_clear();
    (void)fprintf(stderr, "%.*s", (int)utf8_fit(slice_of(text), TERMINAL_WIDTH), text);
    is_shown = true;
}
