#include "files/completion/rotation.h"

#include "base/os/paths.h"
#include "base/text.h"

/* Longer numbers are ports, process ids and the like. */
enum { MOST_NUMBER_DIGITS = 3, MOST_PADDED_DIGITS = 4, LONGEST_EXTENSION = 6 };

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
        if (form[i] == '-'   ? !is_separator(text[i])
            : form[i] == '/' ? text[i] != '/'
                             : !is_digit(text[i]))
            return 0;
        if (is_letter(form[i])) {
            int64_t *field = &fields[strchr(letters, form[i]) - letters];
            *field = *field * 10 + (text[i] - '0');
        }
    }
    size_t more = strchr(form, '/') ? 0 : strspn(text + strlen(form), "0123456789");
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
    static const char *const forms[] = {"yyyy-MM-dd", "yyyyMMdd", "MM-dd-yyyy",
                                        "dd-MM-yyyy", "yyyy-MM",  "ssssssssss"};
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

/* Any run of extensions, each of which starts with a letter: .ndjson, .access.log, .log4j. */
static bool is_ending(const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (text[i] == '.'
                ? i + 1 == length || !is_letter(text[i + 1])
                : i == 0 || !(is_letter(text[i]) || is_digit(text[i]) || is_separator(text[i])))
            return false;
    return true;
}

static bool find_date(const char *name, bool loosely, struct rotation *rotation)
{
    for (size_t at = 0; at < rotation->plain; at++) {
        int64_t day = 0;
        const bool is_apart = at == 0 || is_separator(name[at - 1]);
        size_t length =
            is_apart || (loosely && is_letter(name[at - 1])) ? read_date(name + at, &day) : 0;
        size_t end = length > 0 ? skip_numbers(name, at + length) : 0;
        if (length > 0 && end <= rotation->plain &&
            (is_apart || (day % 100 > 0 && day < 100000000)) &&
            (loosely ? is_ending : is_extension)(name + end, rotation->plain - end)) {
            *rotation =
                (struct rotation){ROTATION_DATE, at - (at > 0 && is_apart), end, rotation->plain};
            return true;
        }
    }
    return false;
}

static size_t digits_before(const char *name, size_t end)
{
    size_t first = end;
    while (first > 0 && is_digit(name[first - 1]))
        first--;
    return end - first;
}

/* Whether exactly four numbers with dots between end here, as in log.192.0.2.7. */
static bool ends_address(const char *name, size_t end)
{
    int parts = 0;
    for (size_t digits; (digits = digits_before(name, end)) > 0 && digits <= 3; end -= digits + 1) {
        parts++;
        if (end == digits || name[end - digits - 1] != '.')
            break;
    }
    return parts == 4;
}

/* A number with many leading zeros counts upwards, as in mysql-bin.000123, and the last is live. */
static bool find_number(const char *name, size_t end, const char *separators, bool may_be_padded,
                        struct rotation *rotation)
{
    const size_t digits = digits_before(name, end);
    const size_t first = end - digits;
    if (first < 2 || digits == 0 || digits > MOST_NUMBER_DIGITS ||
        (digits > 1 && name[first] == '0' && !may_be_padded) ||
        !strchr(separators, name[first - 1]) || ends_address(name, end))
        return false;
    *rotation = (struct rotation){ROTATION_NUMBER, first - 1, end, rotation->plain};
    return true;
}

/* Where its last extension begins, if that is a word; else `plain`. */
static size_t stem_length(const char *name, size_t plain)
{
    const char *dot = memrchr(name, '.', plain);
    return dot && dot > name && is_letter(dot[1]) ? (size_t)(dot - name) : plain;
}

static struct rotation find_suffix(const char *name, bool suspects)
{
    const size_t plain = plain_length(name);
    struct rotation rotation = {ROTATION_NONE, plain, plain, plain};
    if (find_date(name, false, &rotation) || find_number(name, plain, ".", suspects, &rotation) ||
        find_date(name, true, &rotation))
        return rotation;
    if (name[plain] && has_ending(name, plain, ".log"))
        (void)find_number(name, plain - strlen(".log"), ".-", false, &rotation);
    else if (suspects)
        (void)find_number(name, stem_length(name, plain), ".", false, &rotation);
    return rotation;
}

struct rotation rotation_of(const char *name)
{
    return find_suffix(name, false);
}

struct rotation rotation_suspected(const char *name)
{
    return find_suffix(name, true);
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

bool rotation_may_be_later(const char *name, const char *other)
{
    const struct rotation rotation = rotation_of(name);
    const char *date = name + rotation.start + is_separator(name[rotation.start]);
    return rotation.kind == ROTATION_DATE && is_separator(date[2]) &&
           time_of(name).day != time_of(other).day;
}

bool name_is_loosely_dated(const char *name)
{
    return !find_date(name, false, &(struct rotation){.plain = plain_length(name)});
}

/* After a date, or padded, any separator will do. Else it is a dot, or web-2.log would follow
 * web-1.log. */
static struct counter counter_ending(const char *name, size_t end, size_t plain)
{
    const size_t digits = digits_before(name, end);
    const size_t start = end - digits;
    const bool is_padded = digits > 1 && name[start] == '0';
    if (start < 2 || digits == 0 ||
        digits > (is_padded ? MOST_PADDED_DIGITS : MOST_NUMBER_DIGITS) || ends_address(name, end))
        return (struct counter){0};
    const struct counter counter = {start,
                                    end,
                                    plain,
                                    (int)strtol(name + start, NULL, 10),
                                    is_padded ? (int)digits : 0,
                                    is_separator(name[start - 1])};
    const struct rotation own = rotation_of(name);
    int64_t day = 0;
    if (own.kind == ROTATION_DATE && own.end == end) {
        const size_t date = own.start + is_separator(name[own.start]);
        /* Two digits just after a day are its hour. */
        const size_t after = date + read_date(name + date, &day);
        return counter.has_separator && start > after && (digits != 2 || !is_padded)
                   ? counter
                   : (struct counter){0};
    }
    return name[start - 1] == '.' || (is_padded && digits > 2 && counter.has_separator)
               ? counter
               : (struct counter){0};
}

struct counter counter_of(const char *name)
{
    const size_t plain = plain_length(name);
    return counter_ending(name, stem_length(name, plain), plain);
}

bool name_is_tai64n(const char *name)
{
    enum { DIGITS = 24 };
    return text_starts_with(name, "@4") && strspn(name + 1, "0123456789abcdef") == DIGITS &&
           (text_equals(name + 1 + DIGITS, ".s") || text_equals(name + 1 + DIGITS, ".u"));
}

/* As in Zeek's dns.22:00:00-23:00:00.log. */
static struct rotation find_hours(const char *name)
{
    const size_t length = strlen(name);
    for (const char *dot = name; *dot && (dot = strchr(dot + 1, '.'));) {
        const size_t size = strspn(dot + 1, "0123456789:-");
        const size_t start = (size_t)(dot - name);
        if (memchr(dot + 1, ':', size) && dot[size + 1] == '.')
            return (struct rotation){ROTATION_DATE, start, start + 1 + size, length};
    }
    return (struct rotation){ROTATION_NONE, length, length, length};
}

char *log_name(const char *name)
{
    if (name_is_tai64n(name))
        return xstrdup("current");
    AUTO_FREE char *once = rotation_live_name(name, rotation_suspected(name));
    /* winston has both a date and a number. */
    const struct rotation rest = rotation_of(once);
    return rotation_live_name(once, rest.kind == ROTATION_DATE ? rest : find_hours(once));
}

bool is_same_log(const char *name, const char *other)
{
    AUTO_FREE char *first = log_name(name);
    AUTO_FREE char *second = log_name(other);
    return text_equals(first, second);
}

const char *path_dated_part(const char *path)
{
    for (const char *part = path; strchr(part, '/'); part = strchr(part, '/') + 1) {
        int64_t day = 0;
        const char *value = part + strcspn(part, "=/");
        value = *value == '=' ? value + 1 : part;
        if (read_date(value, &day) > 0 || read_day(value, "yyyy/MM/") != 0)
            return part;
    }
    return NULL;
}

char *log_path(const char *path)
{
    const char *name = path_name(path);
    const char *dated = path_dated_part(path);
    AUTO_FREE char *log = log_name(name);
    AUTO_BUFFER struct buffer kept = {0};
    buffer_add(&kept, path, (size_t)((dated ? dated : name) - path));
    for (const char *part = dated; part && part < name; part = strchr(part, '/') + 1) {
        const size_t length = strcspn(part, "/");
        if (part != dated && strspn(part, "0123456789") != length)
            buffer_add(&kept, part, length + 1);
    }
    buffer_add_text(&kept, log);
    return buffer_take(&kept);
}

char *log_path_above(const char *path)
{
    if (path == path_name(path) || path_dated_part(path) ||
        rotation_suspected(path_name(path)).kind == ROTATION_NONE)
        return NULL;
    AUTO_FREE char *directory = path_directory(path);
    AUTO_FREE char *parent = path_directory(directory);
    AUTO_FREE char *name = log_name(path_name(path));
    return path_join(parent, name);
}
