#include "files/strategies/series_order.h"

#include "base/os/files.h"
#include "base/text.h"
#include "files/catalog/source_file.h"

#define DIGITS "0123456789"

bool series_member_find(int directory, const char *name, struct series_member *member)
{
    struct file_status status;
    if (file_status_at(directory, name, &status) < 0 || !S_ISREG(status.stat.st_mode))
        return false;
    int64_t modified = timespec_ns(status.stat.st_mtim);
    int64_t born = status.id.birth_ns ? status.id.birth_ns : modified;
    *member = (struct series_member){name, status.stat.st_size, modified, MIN(born, modified),
                                     status.stat.st_uid};
    return true;
}

bool name_is_compressed(const char *name)
{
    static const char *const extensions[] = {".gz", ".bz2", ".xz",   ".zst",   ".zstd", ".lz4",
                                             ".lz", ".lzo", ".lzma", ".z",     ".zip",  ".7z",
                                             ".br", ".tgz", ".tar",  ".snappy"};
    for (size_t i = 0; i < COUNT_OF(extensions); i++)
        if (text_equals_any_case(path_extension(name), extensions[i]))
            return true;
    return false;
}

bool file_is_text(int directory, const char *name)
{
    char start[512];
    struct source_file file = {.path = name, .directory = directory, .fd = -1};
    if (name_is_compressed(name))
        return !strcasestr(name, ".tar") && !strcasestr(name, ".tgz");
    AUTO_CLOSE int fd =
        file_status_at(directory, name, &file.status) < 0 ? -1 : source_file_open(&file);
    ssize_t size = fd < 0 ? -1 : pread_all(fd, start, sizeof start, 0);
    return size >= 0 && !memchr(start, '\0', (size_t)size);
}

static bool name_is_backup(const char *name)
{
    return text_ends_with(name, "~") || strstr(name, ".old") || strstr(name, ".bak") ||
           strstr(name, ".orig");
}

bool name_is_rotated_from(const char *name, const char *live)
{
    const char *extension = path_extension(live);
    size_t stem = (size_t)(extension - live);
    if (strlen(name) <= strlen(live) ||
        !(strpbrk(name + stem, DIGITS) || name_is_compressed(name) || name_is_backup(name)))
        return false;
    /* The 0 of app.log.10 continues the number of app.log.1. */
    if (text_starts_with(name, live))
        return !is_digit(name[strlen(live)]) || !is_digit(live[strlen(live) - 1]);
    return strncmp(name, live, stem) == 0 && !is_letter(name[stem]) && !is_digit(name[stem]) &&
           strstr(name + stem, extension) != NULL;
}

/* For names that differ in their numbers alone: the sign of the first difference. Else 0. */
static int compare_numbers(const char *a, const char *b)
{
    int order = 0;
    while (*a && *b) {
        if (!is_digit(*a) || !is_digit(*b)) {
            if (*a++ != *b++)
                return 0;
            continue;
        }
        a += strspn(a, "0");
        b += strspn(b, "0");
        size_t a_length = strspn(a, DIGITS);
        size_t b_length = strspn(b, DIGITS);
        if (order == 0)
            order = a_length == b_length ? memcmp(a, b, a_length) : a_length < b_length ? -1 : 1;
        a += a_length;
        b += b_length;
    }
    return *a || *b ? 0 : order;
}

/* Whether `name` is a lower number than `file`, or a copy of one under a longer name. */
static bool is_numbered_before(const char *name, const char *file)
{
    AUTO_FREE char *rest = xstrdup(name);
    for (size_t length = strlen(rest); length > 0; length--) {
        if (is_letter(rest[length]) || is_digit(rest[length]))
            continue;
        rest[length] = '\0';
        int order = compare_numbers(rest, file);
        if (order != 0)
            return order < 0;
    }
    return false;
}

bool series_member_follows(const struct series_member *later, const struct series_member *file)
{
    if (later->modified_ns <= file->modified_ns || name_is_rotated_from(later->name, file->name))
        return false;
    /* Whatever their births: after copytruncate the live log is the oldest file of all. */
    if (name_is_rotated_from(file->name, later->name))
        return true;
    if (name_is_compressed(later->name) && !name_is_compressed(file->name))
        return false;
    /* Beside numbered or dated names, one such as `current` is the live log. */
    bool numbered = strpbrk(file->name, DIGITS) != NULL;
    if (numbered != (strpbrk(later->name, DIGITS) != NULL))
        return numbered;
    return !is_numbered_before(later->name, file->name) && later->begun_ns >= file->begun_ns;
}
