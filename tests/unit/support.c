#include "support.h"

#include "base/hash.h"
#include "config/document.h"

void assert_contains(const char *text, const char *part)
{
    if (!strstr(text, part))
        fail_msg("\"%s\" is not in \"%s\"", part, text);
}

void assert_slice(struct slice found, const char *expected)
{
    AUTO_FREE char *text = found.data ? xmemdup(found.data, found.size) : xstrdup("(none)");
    assert_string_equal(text, expected);
}

int64_t instant(const char *iso)
{
    int64_t time = 0;
    assert_true(timestamp_parse_iso(slice_of(iso), ZONE_UTC, &time));
    return time;
}

struct setup setup_from(const char *name, const char *text, char **errors)
{
    struct report report = {0};
    json_auto_t *document = document_parse(name, slice_of(text), &report);
    struct setup setup = {.config = config_from(name, document, NULL, &report)};
    setup.rules = rules_new(setup.config, &report);
    setup.profiles = profiles_new(setup.config, &report);
    AUTO_FREE char *joined = strings_join(&report.errors, "\n");
    report_free(&report);
    if (errors)
        *errors = xstrdup(joined);
    else
        assert_string_equal(joined, "");
    return setup;
}

size_t random_below(uint64_t *seed, size_t limit)
{
    return hash_mix(++*seed, 0x5eed) % limit;
}
