/* A time is found by its hours and minutes. The words around those that could belong to it are
 * picked by their looks alone, and only then read, which takes microseconds. But they are the same
 * for an hour, apart from the minutes and seconds, so the memo keeps what they mean. */
#include "base/time/line_time.h"

#include "base/duration.h"
#include "base/short_bytes.h"
#include "base/text.h"

enum { LONGEST_KEY = 64, LONGEST_ZONE = 32, MEMO_BITS = 8 };

/* Positions in a line. */
struct place {
    size_t start, end;
    size_t minutes;
    size_t fraction; /* how many digits follow the seconds */
    bool has_seconds;
};

enum meaning { NO_TIME, WITH_FRACTION, WITHOUT_FRACTION, UNEVEN };

struct known_hour {
    char key[LONGEST_KEY]; /* the text, with 0 for each digit from the minutes to the fraction */
    int64_t start;
    uint8_t size, clock_end;
    bool is_field, used_zone, used_now;
    enum meaning meaning; /* UNEVEN if the clocks or the guessed year change in it */
};

struct time_memo {
    struct known_hour hours[1 << MEMO_BITS];
};

struct time_memo *time_memo_new(void)
{
    return NEW(struct time_memo);
}

void time_memo_free(struct time_memo *memo)
{
    free(memo);
}

static inline char byte_at(struct slice line, size_t at)
{
    return (char)(at < line.size ? line.data[at] : '\0');
}

static inline size_t count_digits(struct slice line, size_t from)
{
    size_t end = from;
    while (end < line.size && is_digit(line.data[end]))
        end++;
    return end - from;
}

static inline bool has_two_digits(struct slice line, size_t at)
{
    return at + 2 <= line.size && is_digit(line.data[at]) && is_digit(line.data[at + 1]) &&
           !is_digit(byte_at(line, at + 2));
}

/* The next H:mm[:ss[.S]] whose colon is at `from` or later. */
static inline bool find_clock(struct slice line, size_t from, struct place *place)
{
    for (const char *colon;
         from < line.size && (colon = memchr(line.data + from, ':', line.size - from));) {
        const size_t at = (size_t)(colon - line.data);
        from = at + 1;
        if (at == 0 || !is_digit(colon[-1]) || !has_two_digits(line, from))
            continue;
        const size_t start = at - 1 - (at > 1 && is_digit(colon[-2]));
        if (start > 0 && is_digit(line.data[start - 1]))
            continue;
        *place = (struct place){.start = start, .end = at + 3, .minutes = from};
        place->has_seconds = byte_at(line, at + 3) == ':' && has_two_digits(line, at + 4);
        if (!place->has_seconds)
            return true;
        const char mark = byte_at(line, at + 6);
        place->fraction =
            mark == '.' || mark == ',' || mark == ':' ? count_digits(line, at + 7) : 0;
        place->end = at + 6 + place->fraction + (place->fraction > 0);
        return true;
    }
    return false;
}

static inline bool is_date_mark(char c)
{
    return c == ' ' || (c >= ',' && c <= '/') || c == ':' || c == '_';
}

/* A date has up to three numbers or names. It names its month, or starts with its year. */
static inline bool widen_to_date(struct slice line, struct place *place)
{
    const char *text = line.data;
    size_t at = place->start;
    bool has_name = false;
    bool has_date = false;
    at -= at > 1 && (text[at - 1] | 0x20) == 't' && is_digit(text[at - 2]);
    for (int word = 0; word < 3; word++) {
        for (int marks = 0; marks < 3 && at > 0 && is_date_mark(text[at - 1]); marks++)
            at--;
        const size_t end = at;
        while (at > 0 && is_digit(text[at - 1]))
            at--;
        const bool is_name = at == end;
        while (is_name && at > 0 && is_letter(text[at - 1]))
            at--;
        const size_t size = end - at;
        if (is_name ? has_name || word == 0 || size < 3 || size > 9 : size > 4 && size != 8)
            break;
        has_name |= is_name;
        if ((at == 0 || !is_in_word(text[at - 1])) &&
            (has_name || size == 8 || (word == 2 && size == 4))) {
            place->start = at;
            has_date = true;
        }
    }
    return has_date;
}

/* Each of these gives the size of what it finds at `at`, or 0. */
static inline size_t half_day_at(struct slice line, size_t at)
{
    const char first = (char)(byte_at(line, at) | 0x20);
    return (first == 'a' || first == 'p') && (byte_at(line, at + 1) | 0x20) == 'm' ? 2 : 0;
}

static inline size_t offset_at(struct slice line, size_t at)
{
    const char sign = byte_at(line, at);
    const size_t digits = sign == '+' || sign == '-' ? count_digits(line, at + 1) : 0;
    if (digits == 0 || digits > 4)
        return 0;
    const size_t end = at + 1 + digits;
    return 1 + digits + (byte_at(line, end) == ':' && has_two_digits(line, end + 1) ? 3 : 0);
}

static inline size_t zone_at(struct slice line, size_t at)
{
    size_t size = 0;
    while (byte_at(line, at + size) >= 'A' && byte_at(line, at + size) <= 'Z')
        size++;
    if (size == 0 || !is_letter(byte_at(line, at + size)))
        return size > 5 ? 0 : size + (size % 3 == 0 ? offset_at(line, at + size) : 0);
    size = zone_name_length(slice_from(line, at));
    return size <= LONGEST_ZONE && memchr(line.data + at, '/', size) ? size : 0;
}

static inline size_t year_at(struct slice line, size_t at)
{
    const char first = byte_at(line, at);
    const char second = byte_at(line, at + 1);
    return ((first == '1' && second == '9') || (first == '2' && second == '0')) &&
                   has_two_digits(line, at + 2)
               ? 4
               : 0;
}

static inline size_t skip_blank(struct slice line, size_t at)
{
    static const char narrow[] = "\u202f";
    if (byte_at(line, at) == narrow[0] && at + strlen(narrow) <= line.size &&
        memcmp(line.data + at, narrow, strlen(narrow)) == 0)
        return at + strlen(narrow);
    return at + (byte_at(line, at) == ' ');
}

static inline void widen_by(struct slice line, struct place *place,
                            size_t (*size_at)(struct slice line, size_t at))
{
    const size_t at = skip_blank(line, place->end);
    const size_t size = size_at(line, at);
    if (size > 0 && !is_in_word(byte_at(line, at + size)))
        place->end = at + size;
}

static inline bool widen(struct slice line, struct place *place)
{
    if (!widen_to_date(line, place))
        return false;
    widen_by(line, place, half_day_at);
    widen_by(line, place, zone_at);
    widen_by(line, place, year_at);
    return true;
}

/* Reads a field whole; and of a line, the most words around the clock that make a time. */
static bool read_slowly(struct time_reading *reading, struct slice text, const struct place *place,
                        bool is_field)
{
    if (is_field)
        return record_time_read(reading, text, NULL);
    const size_t clock_end = place->minutes + (place->has_seconds ? strlen("mm:ss") : strlen("mm"));
    for (size_t start = 0; start + strlen("HH:") < place->minutes; start++) {
        if (!is_in_word(text.data[start]) || (start > 0 && is_in_word(text.data[start - 1])))
            continue;
        for (size_t end = text.size; end >= clock_end; end--)
            if (is_in_word(text.data[end - 1]) && !is_in_word(byte_at(text, end)) &&
                record_time_read(reading, (struct slice){text.data + start, end - start}, NULL))
                return true;
    }
    return false;
}

static inline void set_clock(char *text, const struct place *place, char tens, char digit)
{
    char *clock = text + place->minutes;
    clock[0] = tens;
    clock[1] = digit;
    if (!place->has_seconds)
        return;
    clock[3] = tens;
    clock[4] = digit;
    for (size_t i = 0; i < place->fraction; i++)
        clock[6 + i] = digit;
}

static inline int64_t time_past_hour(const char *text, const struct place *place, bool has_fraction)
{
    static const int64_t scales[] = {100, 10, 1};
    const char *clock = text + place->minutes;
    int64_t time = ((clock[0] - '0') * 10 + clock[1] - '0') * MINUTE;
    if (place->has_seconds)
        time += ((clock[3] - '0') * 10 + clock[4] - '0') * SECOND;
    for (size_t i = 0; has_fraction && i < MIN(place->fraction, COUNT_OF(scales)); i++)
        time += (clock[6 + i] - '0') * scales[i];
    return time;
}

/* By the first and the last moment of the hour. */
static void learn(struct known_hour *hour, const struct time_reading *reading,
                  const struct place *place)
{
    struct time_reading first = {.zone = reading->zone, .now = reading->now};
    struct time_reading last = first;
    char text[LONGEST_KEY];
    memcpy(text, hour->key, sizeof text);
    set_clock(text, place, '5', '9');
    bool starts = read_slowly(&first, (struct slice){hour->key, hour->size}, place, hour->is_field);
    bool ends = read_slowly(&last, (struct slice){text, hour->size}, place, hour->is_field);
    const int64_t length = last.instant - first.instant;
    hour->start = first.instant;
    hour->used_zone = first.used_zone;
    hour->used_now = first.used_now;
    hour->meaning = starts != ends                                 ? UNEVEN
                    : !starts                                      ? NO_TIME
                    : length == time_past_hour(text, place, true)  ? WITH_FRACTION
                    : length == time_past_hour(text, place, false) ? WITHOUT_FRACTION
                                                                   : UNEVEN;
}

static inline bool read_place(struct time_reading *reading, struct time_memo *memo,
                              struct slice line, struct place place, bool is_field)
{
    const struct slice text = {line.data + place.start, place.end - place.start};
    place.minutes -= place.start;
    const char *clock = text.data + place.minutes;
    if (!memo || text.size > LONGEST_KEY || clock[0] > '5' || (place.has_seconds && clock[3] > '5'))
        return read_slowly(reading, text, &place, is_field);
    const size_t clock_end =
        place.minutes + (place.has_seconds ? 5 + place.fraction + (place.fraction > 0) : 2);
    const struct slice before = {text.data, place.minutes};
    const struct slice after = slice_from(text, clock_end);
    struct known_hour *hour =
        &memo->hours[short_hash(short_hash(text.size, before), after) >> (64 - MEMO_BITS)];
    if (hour->size != text.size || hour->is_field != is_field ||
        !short_equals(before, (struct slice){hour->key, before.size}) ||
        !short_equals(after, (struct slice){hour->key + clock_end, after.size}) ||
        (place.fraction > 0 && hour->key[place.minutes + 5] != clock[5]) ||
        hour->clock_end != clock_end) {
        *hour = (struct known_hour){
            .size = (uint8_t)text.size, .clock_end = (uint8_t)clock_end, .is_field = is_field};
        memcpy(hour->key, text.data, text.size);
        set_clock(hour->key, &place, '0', '0');
        learn(hour, reading, &place);
    }
    if (hour->meaning == NO_TIME || hour->meaning == UNEVEN)
        return hour->meaning == UNEVEN && read_slowly(reading, text, &place, is_field);
    reading->instant =
        hour->start + time_past_hour(text.data, &place, hour->meaning == WITH_FRACTION);
    reading->used_zone |= hour->used_zone;
    reading->used_now |= hour->used_now;
    return true;
}

/* As Squid writes it, or 20260312T120000Z. Other numbers look the same, hence the limits. */
static bool read_leading_number(struct time_reading *reading, struct slice line)
{
    const int64_t ten_years = 3653 * DAY;
    const size_t start = byte_at(line, 0) == '[';
    size_t end = start + count_digits(line, start);
    if (end - start < strlen("yyyyMMdd"))
        return false;
    while (is_in_word(byte_at(line, end)) ||
           (byte_at(line, end) == '.' && is_digit(byte_at(line, end + 1))))
        end++;
    struct time_reading own = *reading;
    if (end - start == strlen("yyyyMMdd") ||
        !record_time_read(&own, (struct slice){line.data + start, end - start}, NULL) ||
        own.instant > own.now + 31 * DAY || own.instant < own.now - ten_years)
        return false;
    *reading = own;
    reading->used_now = true;
    return true;
}

bool line_time_find(struct time_reading *reading, struct time_memo *memo, struct slice line)
{
    struct place place;
    for (size_t from = 0; find_clock(line, from, &place); from = place.minutes)
        if (widen(line, &place) && read_place(reading, memo, line, place, false))
            return true;
    return read_leading_number(reading, line);
}

bool line_time_find_by(struct time_reading *reading, struct slice line, const char *pattern)
{
    for (size_t at = 0; at < line.size; at++)
        if ((at == 0 || !is_in_word(line.data[at - 1])) &&
            record_time_read_start(reading, slice_from(line, at), pattern))
            return true;
    return false;
}

bool field_time_read(struct time_reading *reading, struct time_memo *memo, struct slice text)
{
    struct place place;
    if (memo && find_clock(text, 0, &place) && place.has_seconds) {
        place.start = 0;
        place.end = text.size;
        return read_place(reading, memo, text, place, true);
    }
    /* Such as a duration, which is often called "time". */
    const size_t digits = count_digits(text, 0);
    const size_t decimals = byte_at(text, digits) == '.' ? 1 + count_digits(text, digits + 1) : 0;
    return (digits + decimals < text.size || digits >= strlen("yyyyMMdd")) &&
           record_time_read(reading, text, NULL);
}
