#include "base/error.h"

#include <stdio.h>
#include <string.h>

#include "base/text.h"

void error_format(struct error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    /* By way of the heap, so that the old message may be one of the arguments. */
    AUTO_FREE char *message = xvasprintf(format, arguments);
    va_end(arguments);
    text_format(error->message, sizeof error->message, "%s", message);
}

void error_format_code(struct error *error, int code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    AUTO_FREE char *message = xvasprintf(format, arguments);
    va_end(arguments);
    error_format(error, "%s: %s", message, error_text(code));
}

const char *error_text(int code)
{
    const char *text = strerrordesc_np(-code);
    return text ? text : "Unknown error";
}
