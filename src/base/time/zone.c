#include "base/time/zone.h"

#include <fcntl.h>
#include <strings.h>
#include <time.h>
#include <unistd.h>

#include "base/os/files.h"
#include "base/text.h"
#include "base/time/calendar.h"
#include "base/time/clock.h"
#include "base/time/region.h"

/* localtime_r takes a lock and searches, so each thread remembers days with a single offset. */
static _Thread_local struct steady_day {
    int64_t day, offset;
    bool known;
} steady_days[16];

int zone_check_name(const char *name, struct error *error)
{
    AUTO_FREE char *path = region_path(name);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    char magic[4];
    /* glibc takes any unknown name for UTC without a word. */
    if (text_equals(name, "UTC") ||
        (fd >= 0 && read(fd, magic, sizeof magic) == sizeof magic && memcmp(magic, "TZif", 4) == 0))
        return 0;
    return FAIL(error, -EINVAL,
                "\"%s\" is not in the time zone database; use a name such as Europe/Paris or UTC",
                name);
}

int zone_set_local(const char *name)
{
    if (setenv("TZ", name, 1) < 0)
        return last_error();
    tzset();
    memset(steady_days, 0, sizeof steady_days);
    return 0;
}

static bool two_digits(struct slice text, size_t at, int64_t *value)
{
    if (at + 2 > text.size || !is_digit(text.data[at]) || !is_digit(text.data[at + 1]))
        return false;
    *value = (text.data[at] - '0') * 10 + text.data[at + 1] - '0';
    return true;
}

static size_t parse_signed_offset(struct slice text, zone_t *zone)
{
    int64_t hours = 0;
    int64_t minutes = 0;
    size_t used = 3;
    if (text.size < 2 || (text.data[0] != '+' && text.data[0] != '-') || !is_digit(text.data[1]))
        return 0;
    if (!two_digits(text, 1, &hours)) {
        hours = text.data[1] - '0';
        used = 2;
    }
    size_t colon = used < text.size && text.data[used] == ':';
    if (two_digits(text, used + colon, &minutes))
        used += colon + 2;
    if (hours > 18 || minutes > 59)
        return 0;
    *zone = (hours * HOUR + minutes * MINUTE) * (text.data[0] == '-' ? -1 : 1);
    return used;
}

size_t zone_parse_offset(struct slice text, zone_t *zone)
{
    if (text.size > 0 && (text.data[0] | 0x20) == 'z') {
        *zone = ZONE_UTC;
        return 1;
    }
    if (text.size >= 3 && is_letter(text.data[0]) &&
        (strncasecmp(text.data, "UTC", 3) == 0 || strncasecmp(text.data, "GMT", 3) == 0)) {
        *zone = ZONE_UTC;
        return 3 + parse_signed_offset(slice_from(text, 3), zone);
    }
    return parse_signed_offset(text, zone);
}

static bool is_region(zone_t zone)
{
    return zone > ZONE_LOCAL && zone <= ZONE_LOCAL + MOST_REGIONS;
}

static int region_of(zone_t zone)
{
    return (int)(zone - ZONE_LOCAL - 1);
}

size_t zone_name_length(struct slice text)
{
    size_t length = 0;
    for (bool has_slash = false; length < text.size; length++) {
        char c = text.data[length];
        has_slash |=
            c == '/' && length > 0 && length + 1 < text.size && is_letter(text.data[length + 1]);
        if (!is_letter(c) && !(has_slash && c && strchr("0123456789/_+-", c)))
            break;
    }
    return length;
}

bool zone_find_region(struct slice name, zone_t *zone)
{
    int number = region_find(name);
    if (number >= 0)
        *zone = ZONE_LOCAL + 1 + number;
    return number >= 0;
}

const char *zone_region_name(zone_t zone)
{
    return is_region(zone) ? region_name(region_of(zone)) : NULL;
}

int zone_parse(const char *text, zone_t *zone, struct error *error)
{
    const struct slice name = slice_of(text);
    *zone = ZONE_LOCAL;
    if (text_equals_any_case(text, "local") ||
        (name.size > 0 && zone_parse_offset(name, zone) == name.size) ||
        zone_find_region(name, zone))
        return 0;
    return FAIL(error, -EINVAL,
                "\"%s\" is no time zone; use local, UTC, a name such as Europe/Paris, or an offset "
                "such as +02:00",
                text);
}

static struct tm local_fields(int64_t instant)
{
    time_t seconds = (time_t)floor_div(instant, SECOND);
    struct tm fields;
    return localtime_r(&seconds, &fields) ? fields : (struct tm){.tm_zone = ""};
}

int64_t zone_offset(zone_t zone, int64_t instant)
{
    if (zone != ZONE_LOCAL)
        return is_region(zone) ? region_type_at(region_of(zone), instant).offset : zone;
    int64_t day = floor_div(instant, DAY);
    struct steady_day *steady = &steady_days[floor_mod(day, COUNT_OF(steady_days))];
    if (!steady->known || steady->day != day) {
        int64_t offset = local_fields(day * DAY).tm_gmtoff * SECOND;
        if (offset != local_fields(day * DAY + DAY - 1).tm_gmtoff * SECOND)
            return local_fields(instant).tm_gmtoff * SECOND;
        *steady = (struct steady_day){day, offset, true};
    }
    return steady->offset;
}

int64_t zone_instant(zone_t zone, int64_t wall)
{
    int64_t before = zone_offset(zone, wall - DAY);
    int64_t after = zone_offset(zone, wall + DAY);
    if (before != after && zone_offset(zone, wall - before) != before &&
        zone_offset(zone, wall - after) == after)
        return wall - after;
    return wall - before;
}

int64_t zone_instant_near(zone_t zone, int64_t wall, int64_t near)
{
    int64_t first = zone_instant(zone, wall);
    int64_t second = wall - zone_offset(zone, wall + DAY);
    bool repeats = second > first && second + zone_offset(zone, second) == wall;
    return repeats && near - first > second - near ? second : first;
}

const char *zone_abbreviation(zone_t zone, int64_t instant)
{
    return is_region(zone)      ? region_type_at(region_of(zone), instant).abbreviation
           : zone == ZONE_LOCAL ? local_fields(instant).tm_zone
                                : NULL;
}

static bool is_used_in(zone_t home, struct slice abbreviation, int64_t wall, zone_t *zone)
{
    for (int64_t side = -DAY; side <= DAY; side += 2 * DAY) {
        const char *own = zone_abbreviation(home, wall + side);
        *zone = zone_offset(home, wall + side);
        if (own && slice_equals(abbreviation, slice_of(own)))
            return true;
    }
    return false;
}

enum zone_meaning zone_of_name(struct slice name, int64_t wall, zone_t home, zone_t *zone)
{
    enum { SEVERAL = INT16_MAX };
    /* Those that the tz database uses today, in minutes east of UTC. */
    static const struct {
        char name[5];
        int16_t offset;
    } abbreviations[] = {
        {"ACDT", 630},    {"ACST", 570},    {"ADT", -180}, {"AEDT", 660}, {"AEST", 600},
        {"AKDT", -480},   {"AKST", -540},   {"AST", -240}, {"AWST", 480}, {"BST", 60},
        {"CAT", 120},     {"CDT", SEVERAL}, {"CEST", 120}, {"CET", 60},   {"ChST", 600},
        {"CST", SEVERAL}, {"EAT", 180},     {"EDT", -240}, {"EEST", 180}, {"EET", 120},
        {"EST", -300},    {"HDT", -540},    {"HKT", 480},  {"HST", -600}, {"IDT", 180},
        {"IST", SEVERAL}, {"JST", 540},     {"KST", 540},  {"MDT", -360}, {"MEST", 120},
        {"MET", 60},      {"MSK", 180},     {"MST", -420}, {"NDT", -150}, {"NST", -210},
        {"NZDT", 780},    {"NZST", 720},    {"PDT", -420}, {"PKT", 300},  {"PST", SEVERAL},
        {"SAST", 120},    {"SST", -660},    {"UT", 0},     {"WAT", 60},   {"WEST", 60},
        {"WET", 0},       {"WIB", 420},     {"WIT", 540},  {"WITA", 480}};
    if (is_used_in(home, name, wall, zone) || is_used_in(ZONE_LOCAL, name, wall, zone))
        return ZONE_KNOWN;
    for (size_t i = 0; i < COUNT_OF(abbreviations); i++) {
        *zone = abbreviations[i].offset * MINUTE;
        if (slice_equals(name, slice_of(abbreviations[i].name)))
            return abbreviations[i].offset == SEVERAL ? ZONE_AMBIGUOUS : ZONE_KNOWN;
    }
    return zone_find_region(name, zone) ? ZONE_KNOWN : ZONE_UNKNOWN;
}

int64_t zone_next_change(zone_t zone, int64_t from, int64_t until)
{
    if (zone != ZONE_LOCAL && !is_region(zone))
        return until;
    int64_t offset = zone_offset(zone, from);
    for (int64_t same = from; same < until - 1;) {
        int64_t other = MIN(same + DAY, until - 1);
        if (zone_offset(zone, other) == offset) {
            same = other;
            continue;
        }
        while (other - same > 1) {
            int64_t middle = same + (other - same) / 2;
            *(zone_offset(zone, middle) == offset ? &same : &other) = middle;
        }
        return other;
    }
    return until;
}
