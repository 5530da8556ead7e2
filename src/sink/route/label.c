#include "sink/route/label.h"

#include "base/attributes.h"
#include "base/text.h"

#define AT_COLUMN " at column "

char *cause_kind(const char *cause)
{
    const char *start = strstr(cause, AT_COLUMN);
    const char *quote = strstr(cause, " \"");
    const char *end =
        start ? start + strlen(AT_COLUMN) + strspn(start + strlen(AT_COLUMN), "0123456789") : NULL;
    if (quote) {
        start = quote;
        end = strrchr(quote, '"') + 1;
    }
    return start ? xasprintf("%.*s%s", (int)(start - cause), cause, end) : xstrdup(cause);
}

void label_make(const struct origin *origin, const struct route *route, struct slice header,
                bool is_whole, struct buffer *label)
{
    AUTO_FREE char *cause =
        cause_kind(route->outcome == OUTCOME_LATE ? LATE_CAUSE : route->cause.message);
    const char *name = NULL;
    label->size = 0;
    /* In the order of their worth, since what does not fit is left out. */
    (void)attributes_set(label, LABEL_ORIGIN, slice_of(origin->path));
    (void)attributes_set(label, LABEL_CAUSE, slice_of(cause));
    if (is_whole)
        (void)attributes_set(label, LABEL_WHOLE, slice_of("true"));
    if (header.size > 0)
        (void)attributes_set(label, LABEL_HEADER, header);
    for (struct slice value, rest = origin->attributes; attributes_next(&rest, &name, &value);)
        if (text_starts_with(name, "user.") && !text_starts_with(name, LABEL_PREFIX) &&
            !attributes_get(buffer_slice(label), name).data)
            (void)attributes_set(label, name, value);
}
