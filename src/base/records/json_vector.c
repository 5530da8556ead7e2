#include "base/records/json_vector.h"

#ifdef __x86_64__

#include <immintrin.h>

#include "base/records/json_string.h"
#include "base/short_bytes.h"
#include "base/text.h"

/* The scanner is written once, and compiled whole into the function for each instruction set. */
#define INLINE static inline __attribute__((always_inline))
#define WITH_AVX2 __attribute__((target("avx2,bmi,bmi2")))

struct lanes {
    size_t width;
    /* A bit for each quote, backslash, control byte and byte past ASCII among `width` bytes. */
    uint32_t (*find_stops)(const char *at);
};

/* The record ends in a brace, which stops every loop over spaces or digits. Only strings, words
 * and closing braces have to look out for its end. */
struct scan {
    const char *start, *at, *end;
    struct lanes lanes;
    const struct json_paths *paths;
    struct slice *values;
    struct buffer *scratch;
};

/* An object or an array that is open. */
struct level {
    size_t index;    /* of its next item */
    uint32_t wanted; /* a bit for each path that leads into it */
    char closing;
};

/* With bit 1 flipped, a quote comes right behind the control bytes, and as a signed number a byte
 * past ASCII is below them. So one comparison finds all three. */
enum { FLIPPED_BIT = 2, FIRST_PLAIN = ('"' ^ FLIPPED_BIT) + 1 };

static inline uint32_t find_stops_sse2(const char *at)
{
    __m128i bytes = _mm_loadu_si128((const __m128i_u *)at);
    __m128i flipped = _mm_xor_si128(bytes, _mm_set1_epi8(FLIPPED_BIT));
    return (uint32_t)_mm_movemask_epi8(
        _mm_or_si128(_mm_cmpgt_epi8(_mm_set1_epi8(FIRST_PLAIN), flipped),
                     _mm_cmpeq_epi8(bytes, _mm_set1_epi8('\\'))));
}

WITH_AVX2 static inline uint32_t find_stops_avx2(const char *at)
{
    __m256i bytes = _mm256_loadu_si256((const __m256i_u *)at);
    __m256i flipped = _mm256_xor_si256(bytes, _mm256_set1_epi8(FLIPPED_BIT));
    return (uint32_t)_mm256_movemask_epi8(
        _mm256_or_si256(_mm256_cmpgt_epi8(_mm256_set1_epi8(FIRST_PLAIN), flipped),
                        _mm256_cmpeq_epi8(bytes, _mm256_set1_epi8('\\'))));
}

/* NULL if there is none. Reads nothing outside the record. */
INLINE const char *next_stop(const struct scan *scan, const char *at)
{
    size_t width = scan->lanes.width;
    for (; (size_t)(scan->end - at) >= width; at += width) {
        uint32_t stops = scan->lanes.find_stops(at);
        if (stops)
            return at + __builtin_ctz(stops);
    }
    if ((size_t)(scan->end - scan->start) >= width) {
        const char *last = scan->end - width;
        uint64_t stops = (uint64_t)scan->lanes.find_stops(last) >> (at - last);
        return stops ? at + __builtin_ctzll(stops) : NULL;
    }
    for (; at < scan->end; at++)
        if (*at == '"' || *at == '\\' || (signed char)*at < ' ')
            return at;
    return NULL;
}

INLINE char peek(struct scan *scan)
{
    while (*scan->at <= ' ' && (*scan->at == ' ' || is_space(*scan->at)))
        scan->at++;
    return *scan->at;
}

/* `expected` is no brace. */
INLINE bool take(struct scan *scan, char expected)
{
    if (*scan->at != expected && peek(scan) != expected)
        return false;
    scan->at++;
    return true;
}

/* The rest of a string that has more than plain ASCII, from its first `stop`. Returns its closing
 * quote; NULL if it is not valid. */
INLINE const char *finish_string(const struct scan *scan, const char *stop, bool wanted,
                                 struct slice *text)
{
    bool escaped = false;
    while (stop && *stop != '"') {
        size_t used = json_character_length((struct slice){stop, (size_t)(scan->end - stop)});
        if (used == 0)
            return NULL;
        escaped |= *stop == '\\';
        stop += used;
        if (stop == scan->end || (signed char)*stop >= 0)
            stop = next_stop(scan, stop);
    }
    if (!stop)
        return NULL;
    *text = (struct slice){scan->at, (size_t)(stop - scan->at)};
    if (escaped && wanted) {
        /* Room for all of the record at once, so that earlier values stay where they are. */
        if (scan->scratch->size == 0)
            buffer_reserve(scan->scratch, (size_t)(scan->end - scan->start));
        *text = json_unescape(*text, scan->scratch);
    }
    return stop;
}

/* The opening quote has been taken. */
INLINE bool scan_string(struct scan *scan, bool wanted, struct slice *text)
{
    const char *stop = next_stop(scan, scan->at);
    if (__builtin_expect(stop && *stop == '"', 1))
        *text = (struct slice){scan->at, (size_t)(stop - scan->at)};
    else if (!(stop = finish_string(scan, stop, wanted, text)))
        return false;
    scan->at = stop + 1;
    return true;
}

INLINE bool take_digits(struct scan *scan)
{
    const char *start = scan->at;
    while (is_digit(*scan->at))
        scan->at++;
    return scan->at > start;
}

INLINE bool take_here(struct scan *scan, char expected)
{
    if (*scan->at != expected)
        return false;
    scan->at++;
    return true;
}

INLINE bool scan_number(struct scan *scan)
{
    take_here(scan, '-');
    if ((!take_here(scan, '0') && !take_digits(scan)) ||
        (take_here(scan, '.') && !take_digits(scan)))
        return false;
    if (!take_here(scan, 'e') && !take_here(scan, 'E'))
        return true;
    if (!take_here(scan, '+'))
        take_here(scan, '-');
    return take_digits(scan);
}

INLINE bool take_word(struct scan *scan, struct slice word)
{
    if ((size_t)(scan->end - scan->at) < word.size ||
        !short_equals((struct slice){scan->at, word.size}, word))
        return false;
    scan->at += word.size;
    return true;
}

/* Anything but an object or an array, `depth` steps into the paths that are `wanted`. */
INLINE bool scan_leaf(struct scan *scan, uint32_t wanted, size_t depth)
{
    struct slice text = {scan->at, 0};
    if (take_here(scan, '"')) {
        if (!scan_string(scan, wanted != 0, &text))
            return false;
    } else if (*scan->at == 'n') {
        return take_word(scan, slice_of("null"));
    } else if (*scan->at == 't'   ? take_word(scan, slice_of("true"))
               : *scan->at == 'f' ? take_word(scan, slice_of("false"))
                                  : scan_number(scan)) {
        text.size = (size_t)(scan->at - text.data);
    } else {
        return false;
    }
    for (; wanted; wanted &= wanted - 1)
        if (scan->paths->steps[__builtin_ctz(wanted)].count == depth)
            scan->values[__builtin_ctz(wanted)] = text;
    return true;
}

/* Takes the key of the level's next item, if it has one, and gives the paths that go on there. */
INLINE bool enter_item(struct scan *scan, struct level *level, size_t depth, uint32_t *wanted)
{
    struct slice key = {0};
    bool keyed = level->closing == '}';
    if (keyed && !(peek(scan) == '"' && take_here(scan, '"') &&
                   scan_string(scan, level->wanted != 0, &key) && take(scan, ':')))
        return false;
    *wanted = 0;
    for (uint32_t rest = level->wanted; rest; rest &= rest - 1) {
        int field = __builtin_ctz(rest);
        if (scan->paths->steps[field].count <= depth)
            continue;
        const struct json_step *step = &scan->paths->steps[field].items[depth];
        if (keyed ? short_equals(key, (struct slice){step->key, step->key_size}) && step->key
                  : !step->key && step->index == level->index) {
            *wanted |= 1U << field;
            scan->values[field] = (struct slice){0}; /* of two equal keys, the last counts */
        }
    }
    level->index++;
    return true;
}

INLINE struct level open_level(struct scan *scan, uint32_t wanted)
{
    return (struct level){.wanted = wanted, .closing = *scan->at++ == '{' ? '}' : ']'};
}

/* From behind its opening brace. */
INLINE bool scan_object(struct scan *scan, uint32_t all)
{
    struct level outer[JSON_MAX_DEPTH];
    struct level level = {.wanted = all, .closing = '}'};
    size_t depth = 0;
    for (bool has_item = peek(scan) != '}';;) {
        if (has_item) {
            uint32_t wanted = 0;
            if (!enter_item(scan, &level, depth, &wanted))
                return false;
            char first = peek(scan);
            if (first == '{' || first == '[') {
                outer[depth++] = level;
                level = open_level(scan, wanted);
                has_item = peek(scan) != level.closing;
                if (depth == JSON_MAX_DEPTH)
                    return false;
                continue;
            }
            if (!scan_leaf(scan, wanted, depth + 1))
                return false;
        } else if (*scan->at++ != level.closing) {
            return false;
        } else if (depth == 0 || scan->at == scan->end) {
            return depth == 0 && scan->at == scan->end;
        } else {
            level = outer[--depth];
        }
        has_item = take(scan, ',');
    }
}

INLINE bool scan_record(const struct json_paths *paths, struct slice record, struct slice *values,
                        struct buffer *scratch, struct lanes lanes)
{
    struct scan scan = {record.data, record.data, record.data + record.size, lanes, paths,
                        values,      scratch};
    while (scan.end > scan.start && is_space(scan.end[-1]))
        scan.end--;
    if (scan.end == scan.start || scan.end[-1] != '}' || !take(&scan, '{'))
        return false;
    uint32_t all = (uint32_t)((UINT64_C(1) << paths->count) - 1);
    for (uint32_t rest = all; rest; rest &= rest - 1)
        values[__builtin_ctz(rest)] = (struct slice){0};
    scratch->size = 0;
    return scan_object(&scan, all);
}

static bool scan_sse2(const struct json_paths *paths, struct slice record, struct slice *values,
                      struct buffer *scratch)
{
    return scan_record(paths, record, values, scratch,
                       (struct lanes){sizeof(__m128i), find_stops_sse2});
}

WITH_AVX2 static bool scan_avx2(const struct json_paths *paths, struct slice record,
                                struct slice *values, struct buffer *scratch)
{
    return scan_record(paths, record, values, scratch,
                       (struct lanes){sizeof(__m256i), find_stops_avx2});
}

json_vector_scanner *json_vector_scanner_at(size_t rank)
{
    bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi") &&
                    __builtin_cpu_supports("bmi2");
    if (has_avx2 && rank == 0)
        return scan_avx2;
    return rank == (has_avx2 ? 1 : 0) ? scan_sse2 : NULL;
}

#else

json_vector_scanner *json_vector_scanner_at(size_t rank UNUSED)
{
    return NULL;
}

#endif
