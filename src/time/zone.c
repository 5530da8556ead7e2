#include "time/zone.h"

#include <fcntl.h>
#include <strings.h>
#include <time.h>
#include <unistd.h>

#include "os/files.h"
#include "time/calendar.h"
#include "time/clock.h"
#include "util/text.h"

/* localtime_r takes a lock and searches, so each thread remembers days with a single offset. */
static _Thread_local struct steady_day {
    int64_t day, offset;
    bool known;
} steady_days[16];

int zone_check_name(const char *name, struct error *error)
{
    const char *folder = getenv("TZDIR");
    AUTO_FREE char *path = path_join(folder ? folder : "/usr/share/zoneinfo", name);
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

static struct tm local_fields(int64_t instant)
{
    time_t seconds = (time_t)floor_div(instant, SECOND);
    struct tm fields;
    return localtime_r(&seconds, &fields) ? fields : (struct tm){.tm_zone = ""};
}

int64_t zone_offset(zone_t zone, int64_t instant)
{
    if (zone != ZONE_LOCAL)
        return zone;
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

bool zone_instant_abbreviated(struct slice abbreviation, int64_t wall, int64_t *instant)
{
    for (int64_t side = -DAY; side <= DAY; side += 2 * DAY) {
        struct tm fields = local_fields(wall + side);
        *instant = wall - fields.tm_gmtoff * SECOND;
        if (slice_equals(abbreviation, slice_of(fields.tm_zone)))
            return true;
    }
    return false;
}

int64_t zone_next_change(zone_t zone, int64_t from, int64_t until)
{
    if (zone != ZONE_LOCAL)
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
