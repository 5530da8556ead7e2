#include "properties.h"

#include "sink/stream/splitter.h"

#include <jansson.h>
#include <stdlib.h>

#include "base/records/json_vector.h"
#include "base/text.h"
#include "base/time/record_time.h"
#include "sink/route/router.h"

/* Notes each record's size, kind and outcome. Returns the bytes cut off. */
static size_t cut_all(const struct profile *profile, struct slice data, size_t piece,
                      struct buffer *notes)
{
    struct router router = {0};
    struct splitter splitter = {0};
    size_t used = 0;
    router_configure(&router, profile, "f", (struct identity){"", ""});
    for (size_t arrived = 0; arrived <= data.size;) {
        arrived += piece;
        enum stream_end end = arrived > data.size ? STREAM_CLOSED : STREAM_OPEN;
        struct slice so_far = {data.data, MIN(arrived, data.size)};
        for (struct cut cut; splitter_next(&splitter, profile, &router.fields.layout,
                                           slice_from(so_far, used), end, &cut);) {
            router_route(&router, &cut, 0);
            if (cut.kind != CUT_FILLER) /* that is let go as it comes */
                buffer_printf(notes, "%zu+%zu:%d:%d ", used, cut.bytes.size, cut.kind,
                              router.route.outcome);
            used += cut.bytes.data == data.data + used ? cut.bytes.size : data.size + 1;
        }
    }
    router_free(&router);
    return used;
}

bool cuts_alike_in_pieces(const struct profile *profile, struct slice data, size_t piece)
{
    AUTO_BUFFER struct buffer at_once = {0};
    AUTO_BUFFER struct buffer in_pieces = {0};
    return cut_all(profile, data, data.size + 1, &at_once) == data.size &&
           cut_all(profile, data, piece, &in_pieces) == data.size &&
           slice_equals(buffer_slice(&at_once), buffer_slice(&in_pieces));
}

enum { JANSSON_FLAGS = JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL | JSON_DECODE_ANY };

static bool is_same_value(const json_t *expected, struct slice found)
{
    if (json_is_string(expected))
        return found.data && slice_equals(found, (struct slice){json_string_value(expected),
                                                                json_string_length(expected)});
    if (!json_is_number(expected) && !json_is_boolean(expected))
        return !found.data;
    json_auto_t *parsed = json_loadb(found.data, found.size, JANSSON_FLAGS, NULL);
    return json_equal(parsed, expected);
}

enum { PATHS = 5 };

static const struct json_paths *some_paths(void)
{
    static const char *const texts[PATHS] = {"/a", "/b/a", "/b[1]", "/a", "/ab/a long key"};
    static struct json_paths paths;
    struct error error;
    while (paths.count < PATHS)
        if (json_paths_add(&paths, texts[paths.count], &error) < 0)
            abort();
    return &paths;
}

bool scans_like_jansson(struct slice record, bool *valid)
{
    struct slice values[PATHS];
    AUTO_BUFFER struct buffer scratch = {0};
    struct error problem = {0};
    if (!(*valid = json_fields_read_plainly(some_paths(), record, values, &scratch)))
        json_fields_explain(record, &problem);

    json_error_t cause;
    json_auto_t *object = json_loadb(record.data, record.size, JANSSON_FLAGS, &cause);
    /* Each has limits of its own on what is valid JSON. */
    if (strstr(problem.message, "deep") ||
        (!object && (json_error_code(&cause) == json_error_numeric_overflow ||
                     json_error_code(&cause) == json_error_null_byte_in_key)))
        return true;
    /* jansson overlooks a NUL byte right behind a number or a word. */
    if (!json_is_object(object) || memchr(record.data, '\0', record.size))
        return !*valid;
    const json_t *b = json_object_get(object, "b");
    return *valid && is_same_value(json_object_get(object, "a"), values[0]) &&
           is_same_value(json_object_get(b, "a"), values[1]) &&
           is_same_value(json_array_get(b, 1), values[2]);
}

static bool are_same_values(const struct slice *expected, const struct slice *found)
{
    for (size_t i = 0; i < PATHS; i++)
        if (expected[i].data && found[i].data ? !slice_equals(expected[i], found[i])
                                              : expected[i].data != found[i].data)
            return false;
    return true;
}

bool scans_alike_with_vectors(struct slice record)
{
    struct slice expected[PATHS];
    struct slice found[PATHS];
    AUTO_BUFFER struct buffer plain_scratch = {0};
    bool valid = json_fields_read_plainly(some_paths(), record, expected, &plain_scratch);
    json_vector_scanner *scan = NULL;
    for (size_t rank = 0; (scan = json_vector_scanner_at(rank)); rank++) {
        AUTO_BUFFER struct buffer scratch = {0};
        for (size_t i = 0; i < PATHS; i++)
            found[i] = slice_of("of the record before");
        if (scan(some_paths(), record, found, &scratch) != valid ||
            (valid && !are_same_values(expected, found)))
            return false;
    }
    AUTO_BUFFER struct buffer scratch = {0};
    return json_fields_read(some_paths(), record, found, &scratch) == valid &&
           (!valid || are_same_values(expected, found));
}

bool reads_time_alike(struct timestamp_memo *memo, struct slice text, zone_t zone, bool *taken)
{
    int64_t found = 0;
    int64_t expected = 0;
    *taken = timestamp_parse_common(memo, text, zone, 0, &found);
    return !*taken || (record_time_parse(text, NULL, zone, 0, &expected, &(struct error){0}) == 0 &&
                       found == expected);
}
