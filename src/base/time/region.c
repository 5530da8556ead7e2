#include "base/time/region.h"

#include "base/duration.h"
#include "base/hash.h"
#include "base/os/files.h"
#include "base/os/thread.h"
#include "base/regex.h"
#include "base/text.h"
#include "base/time/calendar.h"

enum {
    LONGEST_NAME = 64,
    LARGEST_FILE = 1 << 16,
    HEADER_SIZE = 44,
    TYPE_SIZE = 6,
    LONGEST_ABBREVIATION = 15
};

/* Such as "the last Sunday of March, at 02:00". Week 5 is the last. */
struct yearly_change {
    int month, week, weekday;
    int64_t time;
};

/* The form is that of RFC 9636. */
struct region {
    struct named name;
    int number;
    struct buffer file;
    const unsigned char *times, *type_numbers, *types;
    const char *abbreviations;
    size_t count;
    /* After the last listed change; index 1 is summer time. */
    bool changes_yearly;
    int64_t offsets[2];
    char names[2][LONGEST_ABBREVIATION + 1];
    struct yearly_change into[2];
};

static struct region *_Atomic regions[MOST_REGIONS];

static int64_t read_signed(const unsigned char *bytes, size_t size)
{
    uint64_t value = *bytes & 0x80 ? UINT64_MAX : 0;
    for (size_t i = 0; i < size; i++)
        value = value << 8 | bytes[i];
    return (int64_t)value;
}

/* [-]h[:mm[:ss]] */
static int64_t read_clock(struct slice text, int64_t fallback)
{
    if (!text.data)
        return fallback;
    char *rest = NULL;
    int64_t time = labs(strtol(text.data, &rest, 10)) * HOUR;
    for (int64_t unit = MINUTE; unit >= SECOND && *rest == ':'; unit /= 60)
        time += strtol(rest + 1, &rest, 10) * unit;
    return *text.data == '-' ? -time : time;
}

#define NAME "<?([A-Za-z]{3,15}+|(?<=<)[^>]{3,15})>?"
#define CLOCK "([-+]?\\d{1,3}(?::\\d\\d){0,2})"
#define CHANGE ",M(1[0-2]|[1-9])\\.([1-5])\\.([0-6])(?:/" CLOCK ")?"

/* With any other rule, the last listed change holds for good. */
static void read_yearly_rule(struct region *region, struct slice rule)
{
    struct slice groups[13];
    region->changes_yearly =
        regex_matches_once(NAME CLOCK NAME CLOCK "?" CHANGE CHANGE, slice_trim(rule), groups);
    for (size_t summer = 0; region->changes_yearly && summer < 2; summer++) {
        const struct slice *change = &groups[summer ? 5 : 9];
        memcpy(region->names[summer], groups[1 + 2 * summer].data, groups[1 + 2 * summer].size);
        region->offsets[summer] = -read_clock(groups[2 + 2 * summer], -region->offsets[0] - HOUR);
        region->into[summer] =
            (struct yearly_change){(int)strtol(change[0].data, NULL, 10), *change[1].data - '0',
                                   *change[2].data - '0', read_clock(change[3], 2 * HOUR)};
    }
}

enum count { UNIVERSAL_FLAGS, STANDARD_FLAGS, LEAPS, CHANGES, TYPES, LETTERS, COUNTS };

/* The size of the header and its data, whose times have `width` bytes; 0 if it is not all there. */
static size_t read_header(struct slice block, size_t width, size_t counts[COUNTS])
{
    if (block.size < HEADER_SIZE || memcmp(block.data, "TZif", 4) != 0)
        return 0;
    for (size_t i = 0; i < COUNTS; i++)
        counts[i] =
            (size_t)read_signed((const unsigned char *)block.data + 20 + 4 * i, 4) & UINT32_MAX;
    size_t size = HEADER_SIZE + counts[CHANGES] * (width + 1) + counts[TYPES] * TYPE_SIZE +
                  counts[LETTERS] + counts[LEAPS] * (width + 4) + counts[STANDARD_FLAGS] +
                  counts[UNIVERSAL_FLAGS];
    return size <= block.size && counts[TYPES] > 0 ? size : 0;
}

static bool read_region(struct region *region)
{
    size_t counts[COUNTS] = {0};
    const struct slice file = {buffer_text(&region->file), region->file.size};
    const struct slice block = slice_from(file, read_header(file, 4, counts));
    size_t size = block.size < file.size ? read_header(block, 8, counts) : 0;
    if (size == 0)
        return false;
    region->count = counts[CHANGES];
    region->times = (const unsigned char *)block.data + HEADER_SIZE;
    region->type_numbers = region->times + 8 * region->count;
    region->types = region->type_numbers + region->count;
    region->abbreviations = (const char *)region->types + TYPE_SIZE * counts[TYPES];
    read_yearly_rule(region, slice_from(block, size));
    bool is_sound = true;
    for (size_t i = 0; i < region->count; i++)
        is_sound &= region->type_numbers[i] < counts[TYPES];
    for (size_t i = 0; i < counts[TYPES]; i++)
        is_sound &= region->types[TYPE_SIZE * i + 5] < counts[LETTERS];
    return is_sound;
}

/* The name may come from a record, and must not lead out of the database. */
static bool is_zone_name(struct slice name)
{
    for (size_t i = 0; i < name.size; i++)
        if (!is_letter(name.data[i]) &&
            (i == 0 || !name.data[i] || !strchr("0123456789/_+-", name.data[i])))
            return false;
    return name.size > 0 && name.size <= LONGEST_NAME;
}

char *region_path(const char *name)
{
    const char *folder = getenv("TZDIR");
    return path_join(folder ? folder : "/usr/share/zoneinfo", name);
}

int region_find(struct slice name)
{
    static struct mutex lock = MUTEX_INITIALIZER(LOCK_TIME_REGIONS);
    static struct hash by_name;
    if (!is_zone_name(name))
        return -ENOENT;
    AUTO_FREE char *text = xmemdup(name.data, name.size);
    GUARD(&lock);
    struct region *region = hash_find_name(&by_name, text);
    if (region || by_name.count == MOST_REGIONS)
        return region ? region->number : -ENOENT;
    AUTO_FREE char *path = region_path(text);
    region = NEW(struct region);
    if (strstr(text, "//") || read_file(path, LARGEST_FILE, &region->file) < 0 ||
        !read_region(region)) {
        buffer_free(&region->file);
        free(region);
        return -ENOENT;
    }
    region->number = (int)by_name.count;
    hash_insert_name(&by_name, &region->name, text);
    regions[region->number] = region;
    return region->number;
}

const char *region_name(int number)
{
    return regions[number]->name.name;
}

static int64_t change_in(const struct region *region, int year, bool summer)
{
    const struct yearly_change *change = &region->into[summer];
    int64_t first = calendar_day(year, change->month, 1);
    int64_t day = first + floor_mod(change->weekday - 1 - calendar_weekday(first), 7) +
                  7L * (change->week - 1);
    day -= day >= calendar_day(year, change->month + 1, 1) ? 7 : 0;
    return day * DAY + change->time - region->offsets[!summer];
}

struct local_type region_type_at(int number, int64_t instant)
{
    const struct region *region = regions[number];
    size_t passed = 0;
    for (size_t end = region->count; passed < end;) {
        size_t middle = (passed + end) / 2;
        if (read_signed(region->times + 8 * middle, 8) <= floor_div(instant, SECOND))
            passed = middle + 1;
        else
            end = middle;
    }
    if (passed == region->count && region->changes_yearly) {
        int year = calendar_split(instant + region->offsets[0]).year;
        int64_t start = change_in(region, year, true);
        int64_t end = change_in(region, year, false);
        bool summer =
            start < end ? instant >= start && instant < end : instant >= start || instant < end;
        return (struct local_type){region->offsets[summer], region->names[summer]};
    }
    const unsigned char *type =
        region->types + (size_t)TYPE_SIZE * (passed > 0 ? region->type_numbers[passed - 1] : 0);
    return (struct local_type){read_signed(type, 4) * SECOND, region->abbreviations + type[5]};
}
