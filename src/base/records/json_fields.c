#include "base/records/json_fields.h"

#include <endian.h>

#include "base/records/json_string.h"
#include "base/records/json_vector.h"
#include "base/text.h"

struct scanner {
    const char *at, *end;
    const struct json_paths *paths;
    struct slice *values;
    struct buffer *scratch;
    const char *problem; /* at `at`; NULL if that is only unexpected */
    uint32_t present;    /* a bit for each path that leads to anything */
};

/* The next byte that is not white space; NUL at the end, which is valid nowhere. */
static inline char peek(struct scanner *scanner)
{
    for (; scanner->at < scanner->end; scanner->at++)
        if (*scanner->at > ' ' || !is_space(*scanner->at))
            return *scanner->at;
    return '\0';
}

static inline bool take(struct scanner *scanner, char expected)
{
    bool found = peek(scanner) == expected;
    scanner->at += found;
    return found;
}

/* To the next quote, backslash, control byte or byte past ASCII, eight bytes at a time. */
static inline const char *skip_plain(const char *at, const char *end)
{
    const uint64_t ones = 0x0101010101010101ULL;
    for (uint64_t word = 0; end - at >= 8; at += 8) {
        memcpy(&word, at, sizeof word);
        word = le64toh(word);
        /* A byte's top bit is set by the first subtraction that borrows there, or was set. */
        uint64_t special = (((word ^ ones * '"') - ones) | ((word ^ ones * '\\') - ones) |
                            (word - ones * ' ') | word) &
                           ones * 0x80;
        if (special)
            return at + __builtin_ctzll(special) / 8;
    }
    while (at < end && *at != '"' && *at != '\\' && (unsigned char)*at >= ' ' &&
           (unsigned char)*at < 0x80)
        at++;
    return at;
}

/* The opening quote has been taken. */
static inline bool scan_string(struct scanner *scanner, bool wanted, struct slice *text)
{
    const char *start = scanner->at;
    const char *at = start;
    bool escaped = false;
    while ((at = skip_plain(at, scanner->end)) < scanner->end && *at != '"') {
        size_t used = json_character_length((struct slice){at, (size_t)(scanner->end - at)});
        if (used == 0) {
            scanner->at = at;
            scanner->problem = (unsigned char)*at >= 0x80 ? "a string is not UTF-8"
                               : *at == '\\'
                                   ? "a backslash starts an escape that JSON does not have"
                               : *at == '\n' || *at == '\r'
                                   ? "a string is not closed"
                                   : "a string holds a control character that is not escaped";
            return false;
        }
        escaped |= *at == '\\';
        at += used;
    }
    scanner->at = at;
    if (at == scanner->end)
        return false;
    scanner->at++;
    *text = (struct slice){start, (size_t)(at - start)};
    if (escaped && wanted)
        *text = json_unescape(*text, scanner->scratch);
    return true;
}

static bool take_here(struct scanner *scanner, char one, char other)
{
    bool found = scanner->at < scanner->end && (*scanner->at == one || *scanner->at == other);
    scanner->at += found;
    return found;
}

static bool take_digits(struct scanner *scanner)
{
    const char *start = scanner->at;
    while (scanner->at < scanner->end && is_digit(*scanner->at))
        scanner->at++;
    return scanner->at > start;
}

static bool scan_number(struct scanner *scanner)
{
    take_here(scanner, '-', '-');
    if ((!take_here(scanner, '0', '0') && !take_digits(scanner)) ||
        (take_here(scanner, '.', '.') && !take_digits(scanner)))
        return false;
    if (!take_here(scanner, 'e', 'E'))
        return true;
    take_here(scanner, '+', '-');
    return take_digits(scanner);
}

static bool scan_word(struct scanner *scanner, const char *word)
{
    size_t length = strlen(word);
    bool found =
        (size_t)(scanner->end - scanner->at) >= length && memcmp(scanner->at, word, length) == 0;
    scanner->at += found ? length : 0;
    return found;
}

/* `wanted` has a bit for each path whose first `depth` steps lead here. */
static bool scan_value(struct scanner *scanner, uint32_t wanted, size_t depth);

static inline uint32_t follow(struct scanner *scanner, uint32_t wanted, size_t depth,
                              struct slice key, size_t index)
{
    uint32_t followed = 0;
    for (; wanted; wanted &= wanted - 1) {
        int field = __builtin_ctz(wanted);
        if (scanner->paths->steps[field].count <= depth)
            continue;
        const struct json_step *step = &scanner->paths->steps[field].items[depth];
        if (key.data ? step->key && slice_equals(key, (struct slice){step->key, step->key_size})
                     : !step->key && step->index == index) {
            followed |= 1U << field;
            scanner->present |= (uint32_t)(scanner->paths->steps[field].count == depth + 1)
                                << field;
            scanner->values[field] = (struct slice){0}; /* of two equal keys, the last counts */
        }
    }
    return followed;
}

/* NOLINTNEXTLINE(misc-no-recursion): JSON_MAX_DEPTH bounds it */
static bool scan_members(struct scanner *scanner, uint32_t wanted, size_t depth, char closing)
{
    if (depth >= JSON_MAX_DEPTH) {
        scanner->problem = "it is nested more than 256 deep";
        return false;
    }
    scanner->at++;
    if (take(scanner, closing))
        return true;
    size_t index = 0;
    do {
        struct slice key = {0};
        if (closing == '}' &&
            !(take(scanner, '"') && scan_string(scanner, wanted != 0, &key) && take(scanner, ':')))
            return false;
        if (!scan_value(scanner, follow(scanner, wanted, depth, key, index++), depth + 1))
            return false;
    } while (take(scanner, ','));
    return take(scanner, closing);
}

/* NOLINTNEXTLINE(misc-no-recursion): JSON_MAX_DEPTH bounds it */
static bool scan_value(struct scanner *scanner, uint32_t wanted, size_t depth)
{
    char first = peek(scanner);
    struct slice text = {scanner->at, 0};
    if (first == '{' || first == '[')
        return scan_members(scanner, wanted, depth, first == '{' ? '}' : ']');
    if (first == 'n')
        return scan_word(scanner, "null");
    if (first == '"') {
        scanner->at++;
        if (!scan_string(scanner, wanted != 0, &text))
            return false;
    } else {
        if (!(first == 't'   ? scan_word(scanner, "true")
              : first == 'f' ? scan_word(scanner, "false")
                             : scan_number(scanner)))
            return false;
        text.size = (size_t)(scanner->at - text.data);
    }
    for (; wanted; wanted &= wanted - 1)
        if (scanner->paths->steps[__builtin_ctz(wanted)].count == depth)
            scanner->values[__builtin_ctz(wanted)] = text;
    return true;
}

static bool scan_record(struct scanner *scanner)
{
    const struct json_paths *paths = scanner->paths;
    for (size_t field = 0; field < paths->count; field++)
        scanner->values[field] = (struct slice){0};
    scanner->scratch->size = 0;
    /* So that earlier values stay where they are. */
    buffer_reserve(scanner->scratch, (size_t)(scanner->end - scanner->at));
    if (peek(scanner) != '{') {
        scanner->problem = "it is no JSON object";
        return false;
    }
    if (!scan_value(scanner, (uint32_t)((UINT64_C(1) << paths->count) - 1), 0))
        return false;
    peek(scanner);
    scanner->problem = "there is more on its line than one object";
    return scanner->at == scanner->end;
}

static struct scanner scanner_of(const struct json_paths *paths, struct slice record,
                                 struct slice *values, struct buffer *scratch)
{
    return (struct scanner){
        record.data, record.data + record.size, paths, values, scratch, NULL, 0};
}

bool json_fields_read_plainly(const struct json_paths *paths, struct slice record,
                              struct slice *values, struct buffer *scratch)
{
    struct scanner scanner = scanner_of(paths, record, values, scratch);
    return scan_record(&scanner);
}

bool json_fields_has(const struct json_paths *paths, size_t field, struct slice record)
{
    AUTO_BUFFER struct buffer scratch = {0};
    struct slice values[MAX_FIELDS];
    struct scanner scanner = scanner_of(paths, record, values, &scratch);
    return scan_record(&scanner) && (scanner.present >> field & 1);
}

static const char *name_surprise(struct slice before, struct slice rest)
{
    AUTO_FREE char *start = xmemdup(rest.data, MIN(rest.size, 8U));
    before = slice_trim(before);
    if (slice_trim(rest).size == 0)
        return "it ends before its object is closed";
    if (text_starts_with(start, "NaN") || text_starts_with(start, "Inf"))
        return "JSON has no NaN or Infinity";
    if (*start == '\'')
        return "strings need double quotes";
    if ((*start == '}' || *start == ']') && before.data[before.size - 1] == ',')
        return "a comma has nothing after it";
    return is_letter(*start) ? "a word has no quotes" : "a character is out of place";
}

void json_fields_explain(struct slice record, struct error *cause)
{
    AUTO_BUFFER struct buffer scratch = {0};
    struct scanner scanner = scanner_of(&(struct json_paths){0}, record, NULL, &scratch);
    (void)scan_record(&scanner);
    const struct slice before = {record.data, (size_t)(scanner.at - record.data)};
    error_format(
        cause, "it is not valid JSON at column %zu: %s", utf8_count(slice_chomp(before)) + 1,
        scanner.problem ? scanner.problem : name_surprise(before, slice_from(record, before.size)));
}

bool json_fields_read(const struct json_paths *paths, struct slice record, struct slice *values,
                      struct buffer *scratch)
{
    json_vector_scanner *scan = json_vector_scanner_at(0);
    return (scan ? scan : json_fields_read_plainly)(paths, record, values, scratch);
}
