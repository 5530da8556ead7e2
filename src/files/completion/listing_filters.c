#include "files/completion/listing_filters.h"

#include <inttypes.h>

#include "base/os/files.h"
#include "base/regex.h"
#include "base/text.h"
#include "base/time/date_pattern.h"
#include "files/strategies/builtin.h"

#define FILTER_PACKAGE "io.streamthoughts.kafka.connect.filepulse.fs.filter."
#define ISO_DATE "yyyy-MM-dd"

struct bounds {
    int64_t lowest, highest;
};

struct listing_filters {
    bool recursive, skips_hidden, checks_age, checks_size;
    struct regex *name_pattern, *date_pattern; /* NULL without their filters */
    char *date_format;
    char *directory; /* where the connector finds the source; NULL if it does not say */
    struct bounds age, size, days;
};

static int64_t number_or(const struct settings *settings, enum key key, int64_t unset)
{
    return settings_text(settings, key) ? settings_number(settings, key) : unset;
}

static void load_pattern(struct regex **regex, const struct settings *settings, enum key key,
                         enum regex_mode mode, struct report *report)
{
    const char *pattern = settings_text(settings, key);
    if (!pattern) {
        settings_complain(settings, key, &report->errors, "missing; a class in %s needs it",
                          key_table[KEY_FILTERS].name);
        return;
    }
    /* As in Java, a dot is one character, and no line break. */
    AUTO_FREE char *as_java = xasprintf("(*UTF)(*ANYCRLF)(?-s)%s", pattern);
    struct error error;
    if (!*regex && regex_new(as_java, mode, regex, &error) < 0)
        settings_complain(settings, key, &report->errors, "%s", error.message);
}

/* Java reads 30 February as that month's last day, unless it is `strict`. */
static bool parse_day(const char *format, struct slice text, bool strict, int64_t *day)
{

    struct date_fields fields;
    if (!date_pattern_parse(format, text, &fields) || !date_has_year(&fields))
        return false;
    while (!date_resolve_day(&fields, 0, ISO_WEEKS, day)) {
        if (strict || !date_has(&fields, DATE_DAY) || fields.value[DATE_DAY] <= 28 ||
            fields.value[DATE_DAY] > 31)
            return false;
        fields.value[DATE_DAY]--;
    }
    return true;
}

static int64_t load_day(const struct settings *settings, enum key key, int64_t unset,
                        struct report *report)
{
    const char *text = settings_text(settings, key);
    int64_t day = unset;
    if (text && !parse_day(ISO_DATE, slice_of(text), true, &day))
        settings_complain(settings, key, &report->errors,
                          "\"%s\" is not a date; write it like 2026-03-11", text);
    return day;
}

static void load_date_filter(struct listing_filters *filters, const struct settings *settings,
                             struct report *report)
{
    const char *format = settings_text(settings, KEY_FILTER_DATE_FORMAT);
    load_pattern(&filters->date_pattern, settings, KEY_FILTER_DATE_REGEX, REGEX_SEARCH, report);
    replace_string(&filters->date_format, format ? format : ISO_DATE);
    replace_string(&filters->directory, settings_lookup(settings, "fs.listing.directory.path"));
    filters->days = (struct bounds){load_day(settings, KEY_FILTER_MIN_DATE, INT64_MIN, report),
                                    load_day(settings, KEY_FILTER_MAX_DATE, INT64_MAX, report)};
    if (!settings_text(settings, KEY_FILTER_MIN_DATE) &&
        !settings_text(settings, KEY_FILTER_MAX_DATE))
        settings_complain(settings, KEY_FILTER_MIN_DATE, &report->errors,
                          "missing; DateInFilenameFileListFilter needs this or %s",
                          key_table[KEY_FILTER_MAX_DATE].name);
}

static void load_filter(struct listing_filters *filters, const char *class_name,
                        const struct config *config, const struct settings *settings,
                        struct report *report)
{
    const char *name =
        class_name + (text_starts_with(class_name, FILTER_PACKAGE) ? strlen(FILTER_PACKAGE) : 0);
    if (text_equals(name, "RegexFileListFilter"))
        load_pattern(&filters->name_pattern, settings, KEY_FILTER_REGEX, REGEX_WHOLE, report);
    else if (text_equals(name, "DateInFilenameFileListFilter"))
        load_date_filter(filters, settings, report);
    else if (text_equals(name, "IgnoreHiddenFileListFilter"))
        filters->skips_hidden = true;
    else if (text_equals(name, "LastModifiedFileListFilter"))
        filters->checks_age = true;
    else if (text_equals(name, "SizeFileListFilter"))
        filters->checks_size = true;
    else if (config_ships_or_takes(config))
        settings_complain(settings, KEY_FILTERS, &report->errors,
                          "the filter %s is unknown, so files that it hides from the connector "
                          "would be shipped or deleted; remove it, and give those files a rule "
                          "with the strategy never",
                          class_name);
    else if (settings->values[KEY_FILTERS].text) /* not again for each rule that inherits it */
        settings_complain(settings, KEY_FILTERS, &report->warnings,
                          "the filter %s is unknown and is not applied, which widens .completed/: "
                          "files that it hides from the connector can be completed, and so "
                          "shipped and removed",
                          class_name);
}

struct listing_filters *listing_filters_new(const struct config *config,
                                            const struct settings *settings, struct report *report)
{
    const struct value *classes = settings_value(settings, KEY_FILTERS);
    if (!classes->text && !settings_text(settings, KEY_RECURSIVE))
        return NULL;
    struct listing_filters *filters = NEW(struct listing_filters);
    *filters = (struct listing_filters){
        .recursive = number_or(settings, KEY_RECURSIVE, 1) != 0,
        .age = {number_or(settings, KEY_FILTER_MIN_AGE, 0),
                number_or(settings, KEY_FILTER_MAX_AGE, INT64_MAX)},
        .size = {number_or(settings, KEY_FILTER_MIN_SIZE, 0),
                 number_or(settings, KEY_FILTER_MAX_SIZE, INT64_MAX)},
    };
    for (size_t i = 0; i < classes->list.count; i++)
        load_filter(filters, classes->list.items[i], config, settings, report);
    return filters;
}

void listing_filters_free(struct listing_filters *filters)
{
    if (!filters)
        return;
    regex_free(filters->name_pattern);
    regex_free(filters->date_pattern);
    free(filters->date_format);
    free(filters->directory);
    free(filters);
}

/* Each of these gives the reason why a file is left out, or NULL. */
static const char *check_name(const struct listing_filters *filters, const char *name)
{
    if (filters->skips_hidden && name[0] == '.')
        return "IgnoreHiddenFileListFilter leaves it out: it is hidden.";
    if (filters->name_pattern &&
        regex_match(filters->name_pattern, slice_of(name), NULL) != REGEX_MATCH)
        return "RegexFileListFilter leaves it out: its name does not match "
               "file.filter.regex.pattern.";
    return NULL;
}

static const char *check_directory(const struct listing_filters *filters, const char *path)
{
    if (!filters->recursive && strchr(path, '/'))
        return "It is left out: it is in a subdirectory, and fs.listing.recursive.enabled is "
               "false.";
    AUTO_FREE char *directory = path_directory(path);
    AUTO_FREE char *steps = xasprintf("/%s", directory);
    return strstr(steps, "/.") ? "It is left out: File Pulse lists no hidden directory." : NULL;
}

/* The connector searches for the date in the whole URI, whatever the filter's name says. */
static char *uri_of(const struct listing_filters *filters, const struct settlefs_file *file)
{
    AUTO_FREE char *found =
        filters->directory ? NULL : realpath(fd_path(file->directory).text, NULL);
    AUTO_FREE char *path =
        found ? path_join(found, file->name)
              : path_join(filters->directory ? filters->directory : "/", file->path);
    struct buffer uri = {0};
    buffer_add_text(&uri, "file:");
    for (const char *c = path; *c; c++) {
        if (is_control(*c) || strchr(" \"#%<>?[\\]^`{|}", *c))
            buffer_printf(&uri, "%%%02X", (unsigned)*c);
        else
            buffer_add_byte(&uri, *c);
    }
    return buffer_take(&uri);
}

static const char *check_date(const struct listing_filters *filters,
                              const struct settlefs_file *file)
{
    if (!filters->date_pattern)
        return NULL;
    AUTO_FREE char *uri = uri_of(filters, file);
    struct slice groups[REGEX_MAX_GROUPS + 1] = {{0}};
    int64_t day = 0;
    if (regex_match(filters->date_pattern, slice_of(uri), groups) != REGEX_MATCH ||
        !groups[1].data || !parse_day(filters->date_format, groups[1], false, &day))
        return "DateInFilenameFileListFilter leaves it out: no date is found in its path.";
    if (day < filters->days.lowest || day >= filters->days.highest)
        return "DateInFilenameFileListFilter leaves it out: its date is outside "
               "file.filter.date.min.date and max.date.";
    return NULL;
}

static int64_t age_of(const struct settlefs_file *file)
{
    return MAX(file->now - file->modified, 0);
}

static const char *check_path(const struct listing_filters *filters,
                              const struct settlefs_file *file)
{
    const char *reason = check_directory(filters, file->path);
    if (!reason)
        reason = check_name(filters, file->name);
    return reason ? reason : check_date(filters, file);
}

/* All that waiting does not change. */
static const char *check_file(const struct listing_filters *filters,
                              const struct settlefs_file *file)
{
    if (filters->checks_size && file->size < filters->size.lowest)
        return "SizeFileListFilter leaves it out: it is below file.filter.minimum.size.bytes.";
    if (filters->checks_size && file->size > filters->size.highest)
        return "SizeFileListFilter leaves it out: it is above file.filter.maximum.size.bytes.";
    if (filters->checks_age && age_of(file) >= filters->age.highest)
        return "LastModifiedFileListFilter leaves it out: it has reached "
               "file.filter.maximum.age.ms.";
    return check_path(filters, file);
}

enum hint listing_filters_judge_path(const struct listing_filters *filters,
                                     const struct settlefs_file *file)
{
    if (filters->checks_size || filters->checks_age)
        return HINT_NONE;
    return check_path(filters, file) ? HINT_NOT_COMPLETED : HINT_COMPLETED;
}

bool listing_filters_accept_name(const struct listing_filters *filters, const char *name)
{
    return !filters || !check_name(filters, name);
}

bool listing_filters_apply(const struct listing_filters *filters, const struct settlefs_file *file,
                           struct settlefs_verdict *verdict)
{
    if (!filters)
        return true;
    const char *reason = check_file(filters, file);
    if (reason) {
        *verdict = (struct settlefs_verdict){.due = SETTLEFS_NEVER};
        verdict_set(verdict, SETTLEFS_PENDING, "%s", reason);
        return false;
    }
    verdict->lasting &= !filters->checks_age && !filters->checks_size;
    if (!filters->checks_age || age_of(file) > filters->age.lowest)
        return true;
    /* A due time must be one that can be shown; this one is over a century away. */
    int64_t old_enough = filters->age.lowest >= INT64_C(1) << 42
                             ? SETTLEFS_NEVER
                             : file->modified + filters->age.lowest + 1;
    verdict->due =
        verdict->state == SETTLEFS_COMPLETED ? old_enough : MAX(verdict->due, old_enough);
    verdict_set(verdict, SETTLEFS_PENDING,
                "LastModifiedFileListFilter leaves it out until it is older than %" PRId64
                " ms (file.filter.minimum.age.ms).",
                filters->age.lowest);
    return false;
}
