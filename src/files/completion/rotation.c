#include "files/completion/rotation.h"

#include "base/text.h"

/* Longer numbers are ports, process ids and the like. */
enum { MOST_NUMBER_DIGITS = 3, LONGEST_EXTENSION = 6 };

static bool has_ending(const char *name, size_t length, const char *ending)
{
    size_t size = strlen(ending);
    return length > size && memcmp(name + length - size, ending, size) == 0;
}

static size_t plain_length(const char *name)
{
    static const char *const endings[] = {".gz",  ".zst",  ".zstd", ".xz",  ".bz2", ".zip",
                                          ".lz4", ".lzma", ".lz",   ".lzo", ".Z",   ".deflate"};
    size_t length = strlen(name);
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (has_ending(name, length, endings[i]))
            return length - strlen(endings[i]);
    return length;
}

static bool is_separator(char c)
{
    return c == '.' || c == '-' || c == '_';
}

/* Reads `text` as `form`, in which y, M, d and s are digits and - is a separator. Returns the day,
 * or 0. */
static int64_t read_day(const char *text, const char *form)
{
    static const char letters[] = "yMds";
    int64_t fields[4] = {0};
    for (size_t i = 0; form[i]; i++) {
        if (form[i] == '-' ? !is_separator(text[i]) : !is_digit(text[i]))
            return 0;
        if (form[i] != '-') {
            int64_t *field = &fields[strchr(letters, form[i]) - letters];
            *field = *field * 10 + (text[i] - '0');
        }
    }
    size_t more = strspn(text + strlen(form), "0123456789");
    if (form[0] == 's')
        return text[0] == '1' && more == 0 ? fields[3] : 0;
    bool has_day = strchr(form, 'd');
    /* Only an unbroken date runs on into its time. Without a day, the month may be a week. */
    if ((more > 0 && (strchr(form, '-') || more % 2 != 0)) || fields[0] < 1990 ||
        fields[0] > 2099 || fields[1] < 1 || fields[1] > (has_day ? 12 : 53) ||
        (has_day && (fields[2] < 1 || fields[2] > 31)))
        return 0;
    return fields[0] * 10000 + fields[1] * 100 + fields[2];
}

/* Returns its length; 0 if `text` does not start with a date. */
static size_t read_date(const char *text, int64_t *day)
{
    static const char *const forms[] = {"yyyy-MM-dd", "yyyyMMdd", "MM-dd-yyyy", "yyyy-MM",
                                        "ssssssssss"};
    for (size_t i = 0; i < COUNT_OF(forms); i++)
        if ((*day = read_day(text, forms[i])) != 0)
            return strlen(forms[i]);
    return 0;
}

/* Past the time and the counter that may follow a date. */
static size_t skip_numbers(const char *name, size_t at)
{
    while (is_digit(name[at]) || (name[at] && strchr(".-_:T ", name[at]) && is_digit(name[at + 1])))
        at++;
    return at + (name[at] == 'Z');
}

static bool is_extension(const char *text, size_t length)
{
    for (size_t i = 1; i < length; i++)
        if (!is_letter(text[i]))
            return false;
    return length == 0 || (text[0] == '.' && length > 1 && length <= LONGEST_EXTENSION);
}

static bool find_date(const char *name, struct rotation *rotation)
{
    for (size_t at = 0; at < rotation->plain; at++) {
        int64_t day = 0;
        size_t length = at == 0 || is_separator(name[at - 1]) ? read_date(name + at, &day) : 0;
        size_t end = length > 0 ? skip_numbers(name, at + length) : 0;
        if (length > 0 && end <= rotation->plain &&
            is_extension(name + end, rotation->plain - end)) {
            *rotation = (struct rotation){ROTATION_DATE, at - (at > 0), end, rotation->plain};
            return true;
        }
    }
    return false;
}

/* A number with leading zeros counts upwards, as in mysql-bin.000123, and the last is live. */
static bool find_number(const char *name, size_t end, const char *separators,
                        struct rotation *rotation)
{
    size_t first = end;
    while (first > 0 && is_digit(name[first - 1]))
        first--;
    size_t digits = end - first;
    if (first < 2 || digits == 0 || digits > MOST_NUMBER_DIGITS ||
        (digits > 1 && name[first] == '0') || !strchr(separators, name[first - 1]))
        return false;
    *rotation = (struct rotation){ROTATION_NUMBER, first - 1, end, rotation->plain};
    return true;
}

static struct rotation find_suffix(const char *name, const char *inner_separators)
{
    size_t plain = plain_length(name);
    struct rotation rotation = {ROTATION_NONE, plain, plain, plain};
    if (!find_date(name, &rotation) && !find_number(name, plain, ".", &rotation) &&
        has_ending(name, plain, ".log"))
        find_number(name, plain - strlen(".log"), name[plain] ? ".-" : inner_separators, &rotation);
    return rotation;
}

struct rotation rotation_of(const char *name)
{
    return find_suffix(name, "");
}

struct rotation rotation_suspected(const char *name)
{
    return find_suffix(name, ".");
}

char *rotation_live_name(const char *name, struct rotation rotation)
{
    return xasprintf("%.*s%.*s", (int)rotation.start, name, (int)(rotation.plain - rotation.end),
                     name + rotation.end);
}

struct rotation_time {
    int64_t day;  /* as yyyyMMdd, or in seconds if it is written so */
    int64_t time; /* as HHmmss; -1 if what follows the day is no time */
};

static struct rotation_time time_of(const char *name)
{
    struct rotation rotation = rotation_of(name);
    struct rotation_time result = {0};
    size_t at = rotation.start + is_separator(name[rotation.start]);
    at += read_date(name + at, &result.day);
    size_t digits = 0;
    while (at < rotation.end && result.time >= 0) {
        at += !is_digit(name[at]);
        size_t run = strspn(name + at, "0123456789");
        for (size_t i = 0; i < run && digits < 6; i++, digits++)
            result.time = result.time * 10 + (name[at + i] - '0');
        result.time = run % 2 == 0 ? result.time : -1;
        at += run;
    }
    for (; result.time > 0 && digits < 6; digits++)
        result.time *= 10;
    result.time = result.time < 240000 ? result.time : -1;
    return result;
}

bool rotation_is_later(const char *name, const char *other)
{
    struct rotation_time a = time_of(name);
    struct rotation_time b = time_of(other);
    return a.day != b.day ? a.day > b.day : b.time >= 0 && a.time > b.time;
}
