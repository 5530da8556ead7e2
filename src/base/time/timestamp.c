#include "base/time/timestamp.h"

#include "base/short_bytes.h"
#include "base/text.h"
#include "base/time/calendar.h"
#include "base/time/clock.h"
#include "base/units.h"

struct timestamp timestamp_format(int64_t instant, zone_t zone)
{
    int64_t offset = zone_offset(zone, instant) / MINUTE; /* RFC 3339 has no seconds there */
    struct civil_time time = calendar_split(instant + offset * MINUTE);
    char fraction[8] = "";
    if (time.millisecond != 0)
        text_format(fraction, sizeof fraction, ".%03d", time.millisecond);
    struct timestamp stamp;
    text_format(stamp.text, sizeof stamp.text, "%04d-%02d-%02dT%02d:%02d:%02d%s%c%02d:%02d",
                time.year, time.month, time.day, time.hour, time.minute, time.second, fraction,
                offset < 0 ? '-' : '+', (int)(llabs(offset) / 60), (int)(llabs(offset) % 60));
    return stamp;
}

static bool take_digits(struct slice *text, size_t fewest, size_t most, int *value)
{
    size_t used = 0;
    for (*value = 0; used < most && used < text->size && is_digit(text->data[used]); used++)
        *value = *value * 10 + text->data[used] - '0';
    *text = slice_from(*text, used);
    return used >= fewest;
}

static bool take_one_of(struct slice *text, const char *choices)
{
    for (; text->size > 0 && *choices; choices++) {
        if (text->data[0] == *choices) {
            *text = slice_from(*text, 1);
            return true;
        }
    }
    return false;
}

static bool starts_with_digit(struct slice text)
{
    return text.size > 0 && is_digit(text.data[0]);
}

static inline bool take_fraction(struct slice *text, int64_t *milliseconds)
{
    static const int64_t scales[] = {100, 10, 1};
    size_t used = 0;
    for (; used < text->size && is_digit(text->data[used]); used++)
        if (used < COUNT_OF(scales))
            *milliseconds += (text->data[used] - '0') * scales[used];
    *text = slice_from(*text, used);
    return used > 0;
}

static bool take_iso_date(struct slice *text, int64_t *wall)
{
    int year = 0;
    int month = 0;
    int day = 0;
    if (!take_digits(text, 4, 4, &year))
        return false;
    bool separated = take_one_of(text, "-/.");
    size_t fewest = separated ? 1 : 2;
    if (!take_digits(text, fewest, 2, &month) || separated != take_one_of(text, "-/.") ||
        !take_digits(text, fewest, 2, &day) || !calendar_date_exists(year, month, day))
        return false;
    *wall = calendar_day(year, month, day) * DAY;
    return true;
}

static bool take_iso_time(struct slice *text, int64_t *wall)
{
    int hour = 0;
    int minute = 0;
    int second = 0;
    if (!take_digits(text, 1, 2, &hour))
        return false;
    const char *separator = take_one_of(text, ":") ? ":" : take_one_of(text, ".") ? "." : "";
    if (!take_digits(text, 2, 2, &minute))
        return false;
    if (*separator ? take_one_of(text, separator) : starts_with_digit(*text)) {
        if (!take_digits(text, 2, 2, &second) ||
            (take_one_of(text, ".,:") && !take_fraction(text, wall)))
            return false;
    }
    *wall += hour * HOUR + minute * MINUTE + MIN(second, 59) * SECOND;
    return minute <= 59 && second <= 60 && (hour <= 23 || (hour == 24 && minute + second == 0));
}

/* What may follow the time: an offset, and then anything that Java and Go add to it; or a name. */
static enum zone_meaning find_iso_zone(struct slice rest, int64_t wall, zone_t *zone)
{
    rest = slice_trim(rest);
    size_t used = rest.size > 0 ? zone_parse_offset(rest, zone) : 0;
    rest = slice_from(rest, used);
    bool in_brackets = rest.size >= 2 && rest.data[0] == '[' && rest.data[rest.size - 1] == ']';
    if (rest.size == 0 || (used > 0 && in_brackets))
        return ZONE_KNOWN;
    if (used == 0)
        return zone_of_name(in_brackets ? (struct slice){rest.data + 1, rest.size - 2} : rest, wall,
                            *zone, zone);
    if (!take_one_of(&rest, " "))
        return ZONE_UNKNOWN;
    rest = slice_from(rest, MAX(zone_name_length(rest), zone_parse_offset(rest, &(zone_t){0})));
    return rest.size == 0 || (rest.size > 3 && memcmp(rest.data, " m=", 3) == 0) ? ZONE_KNOWN
                                                                                 : ZONE_UNKNOWN;
}

enum zone_meaning timestamp_read_iso(struct slice text, int64_t *wall, zone_t *zone)
{
    if (!take_iso_date(&text, wall))
        return ZONE_UNKNOWN;
    if (text.size > 0) {
        take_one_of(&text, "Tt _-,");
        take_one_of(&text, " ");
        if (!take_iso_time(&text, wall))
            return ZONE_UNKNOWN;
    }
    return find_iso_zone(text, *wall, zone);
}

bool timestamp_parse_iso(struct slice text, zone_t zone, int64_t *instant)
{
    int64_t wall = 0;
    if (timestamp_read_iso(text, &wall, &zone) != ZONE_KNOWN)
        return false;
    *instant = zone_instant(zone, wall);
    return true;
}

static bool recall_minute(struct timestamp_memo *memo, const char *text)
{
    if (memcmp(text, memo->minute, sizeof memo->minute) == 0)
        return memo->minute[0] != '\0';
    struct slice date = {text, strlen("2026-03-12")};
    struct slice time = {text + date.size + 1, strlen("12:00")};
    int64_t wall = 0;
    /* At 24:00, the seconds decide whether it is a time. */
    if (text[4] != '-' || (text[date.size] != 'T' && text[date.size] != ' ') ||
        time.data[2] != ':' || memcmp(time.data, "24", 2) == 0 || !take_iso_date(&date, &wall) ||
        date.size > 0 || !take_iso_time(&time, &wall) || time.size > 0)
        return false;
    memcpy(memo->minute, text, sizeof memo->minute);
    memo->wall = wall;
    return true;
}

static bool recall_offset(struct timestamp_memo *memo, struct slice text)
{
    if (text.size > sizeof memo->offset)
        return false;
    if (short_equals(text, (struct slice){memo->offset, memo->offset_size}))
        return true;
    zone_t zone = ZONE_UTC;
    if (zone_parse_offset(text, &zone) != text.size)
        return false;
    memcpy(memo->offset, text.data, text.size);
    memo->offset_size = text.size;
    memo->zone = zone;
    return true;
}

bool timestamp_parse_common(struct timestamp_memo *memo, struct slice text, zone_t zone,
                            int64_t now, int64_t *instant)
{
    if (text.size < sizeof memo->minute + strlen(":00"))
        return false;
    const char *second = text.data + sizeof memo->minute + 1;
    if (second[-1] != ':' || second[0] < '0' || second[0] > '5' || !is_digit(second[1]) ||
        !recall_minute(memo, text.data))
        return false;
    int64_t wall = memo->wall + ((second[0] - '0') * 10 + second[1] - '0') * SECOND;
    struct slice rest = slice_from(text, sizeof memo->minute + strlen(":00"));
    if (rest.size > 0 && (rest.data[0] == '.' || rest.data[0] == ',')) {
        rest = slice_from(rest, 1);
        if (!take_fraction(&rest, &wall))
            return false;
    }
    if (rest.size > 0 && !recall_offset(memo, rest))
        return false;
    *instant = rest.size > 0 ? wall - memo->zone : zone_instant_near(zone, wall, now);
    return true;
}

static bool take_word(struct slice *text, const char *word)
{
    const size_t size = strlen(word);
    if (text->size < size || strncasecmp(text->data, word, size) != 0 ||
        (text->size > size && text->data[size] != ' '))
        return false;
    *text = slice_trim(slice_from(*text, size));
    return true;
}

/* A number needs its unit: "15 ago" could mean anything. */
static bool parse_ago(struct slice text, int64_t now, int64_t *instant)
{
    const size_t size = strlen(" ago");
    int64_t duration = 0;
    if (text.size <= size || strncasecmp(text.data + text.size - size, " ago", size) != 0)
        return false;
    text = slice_trim((struct slice){text.data, text.size - size});
    AUTO_FREE char *amount = xmemdup(text.data, text.size);
    if (text.size == 0 || !is_letter(text.data[text.size - 1]) ||
        units_parse_duration(amount, &duration, &(struct error){0}) < 0)
        return false;
    *instant = now - duration;
    return true;
}

bool timestamp_parse_relative(const char *text, zone_t zone, int64_t now, int64_t *instant)
{
    struct slice rest = slice_trim(slice_of(text));
    if (rest.size == 0)
        return false;
    if (take_word(&rest, "now")) {
        *instant = now;
        return rest.size == 0;
    }
    if (parse_ago(rest, now, instant))
        return true;
    int64_t wall = floor_div(now + zone_offset(zone, now), DAY) * DAY;
    if (!take_word(&rest, "today") && take_word(&rest, "yesterday"))
        wall -= DAY;
    /* With no colon, 2026 would be a time of day. */
    if (rest.size > 0 &&
        (!memchr(rest.data, ':', rest.size) || !take_iso_time(&rest, &wall) || rest.size > 0))
        return false;
    *instant = zone_instant(zone, wall);
    return true;
}

int timestamp_parse_argument(const char *text, int64_t *instant, struct error *error)
{
    if (timestamp_parse_iso(slice_of(text), ZONE_LOCAL, instant) ||
        timestamp_parse_relative(text, ZONE_LOCAL, real_ms(), instant))
        return 0;
    return FAIL(error, -EINVAL,
                "\"%s\" is not a time; write it like 2026-03-11T01:00:00, "
                "2026-03-11T01:00:00+01:00, 14:05, \"yesterday 14:05\" or \"15m ago\"",
                text);
}

json_t *json_time(int64_t instant)
{
    return instant == NEVER ? json_null() : json_string(timestamp_format(instant, ZONE_LOCAL).text);
}
