#include "config/report.h"

#include "base/os/log.h"

enum { MOST_LINES = 200 };

void report_add(struct strings *lines, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    AUTO_FREE char *line = xvasprintf(format, arguments);
    va_end(arguments);
    strings_intern(lines, lines->count < MOST_LINES ? line : "and more");
}

bool report_log(const struct report *report)
{
    for (size_t i = 0; i < report->notices.count; i++)
        log_notice("%s", report->notices.items[i]);
    for (size_t i = 0; i < report->warnings.count; i++)
        log_warning("%s", report->warnings.items[i]);
    for (size_t i = 0; i < report->errors.count; i++)
        log_error("%s", report->errors.items[i]);
    return report->errors.count == 0;
}

bool report_finish(struct report *report)
{
    bool clean = report_log(report);
    report_free(report);
    return clean;
}

void report_free(struct report *report)
{
    strings_free(&report->errors);
    strings_free(&report->warnings);
    strings_free(&report->notices);
}
