#include "util/glob.h"

#include <fnmatch.h>

#include "util/text.h"

/* Splits in place, and returns the end of the segments, each of which is now a string. */
static const char *split_segments(char *path)
{
    char *end = path + strlen(path) + 1;
    for (char *slash = path; (slash = strchr(slash, '/'));)
        *slash++ = '\0';
    return end;
}

static const char *next_segment(const char *segment)
{
    return segment + strlen(segment) + 1;
}

bool glob_matches(const char *glob, const char *path)
{
    const char *slash = strchr(glob, '/');
    bool anchored = slash && slash[1] != '\0';
    /* Whatever is below a match matches too, and what ends in a slash needs something below. */
    const char *below = text_ends_with(glob, "/")     ? "*/**"
                        : text_ends_with(glob, "/**") ? "/*/**"
                                                      : "/**";
    AUTO_FREE char *patterns =
        xasprintf("%s%s%s", anchored ? "" : "**/", glob + (glob[0] == '/'), below);
    AUTO_FREE char *names = xstrdup(path);
    const char *patterns_end = split_segments(patterns);
    const char *names_end = split_segments(names);

    const char *pattern = patterns;
    const char *name = names;
    const char *retry_pattern = NULL; /* behind the last **, which may take one more segment */
    const char *retry_name = NULL;
    for (;;) {
        if (text_equals(pattern, "**")) {
            retry_pattern = pattern = next_segment(pattern);
            retry_name = name;
            if (pattern == patterns_end)
                return true;
        } else if (name != names_end && fnmatch(pattern, name, 0) == 0) {
            pattern = next_segment(pattern);
            name = next_segment(name);
        } else if (retry_pattern && retry_name != names_end) {
            pattern = retry_pattern;
            name = retry_name = next_segment(retry_name);
        } else {
            return false;
        }
    }
}
