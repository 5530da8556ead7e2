#include "base/glob.h"

#include <fnmatch.h>
#include <limits.h>

#include "base/text.h"

enum { MOST_ALTERNATIVES = 256 };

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

/* Past an escaped character or a bracket expression, in which braces and commas mean nothing. */
static const char *next_token(const char *at)
{
    if (at[0] == '\\' && at[1])
        return at + 2;
    if (at[0] != '[')
        return at + 1;
    const char *first = at + 1 + (at[1] == '!' || at[1] == '^');
    const char *close = *first ? strchr(first + 1, ']') : NULL;
    return close ? close + 1 : at + 1;
}

/* The comma or brace that ends the alternative at `at`, or else the end of the text. */
static const char *alternative_end(const char *at)
{
    for (int depth = 0; *at && (depth > 0 || (*at != ',' && *at != '}')); at = next_token(at))
        depth += (*at == '{') - (*at == '}');
    return at;
}

/* Adds one glob for each alternative of the first braces that have several. */
static bool expand_first(const char *glob, struct strings *out)
{
    for (const char *open = glob; *open; open = next_token(open)) {
        if (*open != '{' || *alternative_end(open + 1) != ',')
            continue;
        const char *close = alternative_end(open + 1);
        while (*close == ',')
            close = alternative_end(close + 1);
        if (!*close)
            continue;
        for (const char *at = open; at != close; at = alternative_end(at + 1))
            ARRAY_PUSH(out, xasprintf("%.*s%.*s%s", (int)(open - glob), glob,
                                      (int)(alternative_end(at + 1) - at - 1), at + 1, close + 1));
        return true;
    }
    return false;
}

/* Stops once there are too many. */
static struct strings expand(const char *glob)
{
    struct strings done = {0};
    struct strings waiting = {0};
    strings_add(&waiting, glob);
    while (waiting.count > 0 && done.count <= MOST_ALTERNATIVES) {
        AUTO_FREE char *next = waiting.items[--waiting.count];
        if (!expand_first(next, &waiting))
            strings_add(&done, next);
    }
    strings_free(&waiting);
    return done;
}

static bool alternative_matches(const char *glob, const char *path)
{
    if (!strchr(glob, '{'))
        return glob_matches(glob, path);
    struct strings globs = expand(glob);
    bool matches = false;
    for (size_t i = 0; i < globs.count && !matches; i++)
        matches = glob_matches(globs.items[i], path);
    strings_free(&globs);
    return matches;
}

bool globs_match(const struct strings *globs, const char *path)
{
    return globs_match_or_alias(globs, path, &(struct strings){0});
}

bool globs_match_or_alias(const struct strings *globs, const char *path,
                          const struct strings *aliases)
{
    for (size_t i = globs->count; i-- > 0;) {
        bool exception = globs->items[i][0] == '!';
        if (alternative_matches(globs->items[i] + exception, path))
            return !exception;
        for (size_t alias = 0; !exception && alias < aliases->count; alias++)
            if (alternative_matches(globs->items[i], aliases->items[alias]))
                return true;
    }
    return globs->count == 0 || globs->items[0][0] == '!';
}

int glob_check(const char *glob, struct error *error)
{
    glob += glob[0] == '!';
    if (!*glob)
        return FAIL(error, -EINVAL, "missing; give a glob such as \"nginx/*.log\"");
    if (text_starts_with(glob, "./"))
        return FAIL(error, -EINVAL, "a glob that starts with ./ matches nothing; write \"%s\"",
                    glob + 1);
    if (strchr(glob, '{') && strlen(glob) > PATH_MAX)
        return FAIL(error, -EINVAL, "a glob with braces may have %d bytes at most", PATH_MAX);
    struct strings globs = expand(glob);
    size_t count = globs.count;
    strings_free(&globs);
    return count > MOST_ALTERNATIVES
               ? FAIL(error, -EINVAL, "its braces give more than %d alternatives",
                      MOST_ALTERNATIVES)
               : 0;
}
