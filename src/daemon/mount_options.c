#include "daemon/mount_options.h"

#include "base/os/files.h"
#include "base/regex.h"
#include "base/text.h"
#include "config/keys.h"

enum { DEFAULT_THREADS = 64, MOST_THREADS = 1024 };

/* For mount(8) and systemd, or for the loop of libfuse that settlefs does not use. */
static bool is_for_others(const char *name)
{
    static const char *const names[] = {"defaults",
                                        "auto",
                                        "noauto",
                                        "nofail",
                                        "_netdev",
                                        "user",
                                        "users",
                                        "nouser",
                                        "owner",
                                        "group",
                                        "comment",
                                        "relatime",
                                        "norelatime",
                                        "strictatime",
                                        "lazytime",
                                        "nolazytime",
                                        "nodiratime",
                                        "clone_fd",
                                        "max_idle_threads",
                                        "diratime",
                                        "nostrictatime",
                                        "iversion",
                                        "noiversion",
                                        "mand",
                                        "nomand",
                                        "silent",
                                        "loud"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (text_equals(name, names[i]))
            return true;
    return text_starts_with(name, "x-") || text_starts_with(name, "X-");
}

static char **slot_of(struct mount_options *options, const char *name)
{
    const struct {
        const char *name;
        char **slot;
    } slots[] = {{"config", &options->config},       {"state", &options->state},
                 {"clock", &options->clock},         {"completed_name", &options->completed_name},
                 {"sink_name", &options->sink_name}, {"outbox_name", &options->outbox_name}};
    for (size_t i = 0; i < COUNT_OF(slots); i++)
        if (text_equals(name, slots[i].name))
            return slots[i].slot;
    return NULL;
}

static void set_threads(struct mount_options *options, const char *value, struct report *report)
{
    char *end = NULL;
    long count = strtol(value, &end, 10);
    if (*end || count < 2 || count > MOST_THREADS)
        report_add(&report->errors, "-o max_threads: give a number from 2 to %d", MOST_THREADS);
    else
        options->max_threads = (int)count;
}

static bool is_key(const char *name, bool has_value)
{
    return key_meant(name) != KEY_COUNT || (strchr(name, '.') && has_value);
}

__attribute__((nonnull)) static void add_one(struct mount_options *options, const char *option,
                                             struct report *report)
{
    size_t length = strcspn(option, "=");
    AUTO_FREE char *name = xmemdup(option, length);
    const char *value = option + length + (option[length] == '=');
    char **slot = slot_of(options, name);
    if (!*option || is_for_others(name))
        return;
    if (slot && !*value)
        report_add(&report->errors, "-o %s: it needs a value, as in %s=...", name, name);
    else if (slot)
        replace_string(slot, value);
    else if (text_equals(option, "show_views") || text_equals(option, "hide_views"))
        options->show_views = text_equals(option, "show_views");
    else if (text_equals(option, "nopassthrough"))
        options->no_passthrough = true;
    else if (text_equals(option, "nosymfollow") || text_equals(option, "symfollow"))
        options->no_symlinks = text_equals(option, "nosymfollow");
    else if (text_equals(option, "remount"))
        options->remount = true;
    else if (text_equals(name, "max_threads"))
        set_threads(options, value, report);
    else
        strings_add(is_key(name, *value) ? &options->overrides : &options->fuse, option);
}

static bool is_for_fuse(const char *name)
{
    return regex_matches_once("allow_(other|root)|auto_unmount|default_permissions|debug|r[ow]|(no)"
                              "?(suid|dev|exec|atime|symfollow)|"
                              "a?sync|dirsync|remount|fsname|"
                              "subtype|max_read|blksize|blkdev|"
                              "(fs|def|root)?context|(show|hide)_views|nopassthrough|max_threads",
                              slice_of(name), NULL);
}

/* Whether what follows a comma belongs to the option before it, which sets a key. */
static bool goes_on(struct mount_options *options, const char *option, const char *next)
{
    AUTO_FREE char *key = xmemdup(option, strcspn(option, "="));
    AUTO_FREE char *name = xmemdup(next, strcspn(next, "=,"));
    bool has_value = next[strlen(name)] == '=';
    if (!strchr(option, '=') || !is_key(key, true) || !*name)
        return false;
    /* Columns have names like user and group, which are words of mount(8) too. */
    if (key_find(key) == KEY_HEADER &&
        regex_matches_once("users?|group|owner|comment|auto", slice_of(name), NULL))
        return !has_value;
    bool names_key =
        has_value &&
        (slot_of(options, name) ||
         (is_key(name, true) && regex_matches_once("[\\w.:-]+", slice_of(name), NULL)));
    return !names_key && !is_for_others(name) && !is_for_fuse(name);
}

void mount_options_add(struct mount_options *options, const char *list, struct report *report)
{
    AUTO_BUFFER struct buffer option = {0};
    int depth = 0; /* no option starts inside the brackets of a pattern, template or list */
    for (const char *c = list;; c++) {
        if (*c == '\0' ||
            (*c == ',' && depth <= 0 && !goes_on(options, buffer_text(&option), c + 1))) {
            add_one(options, buffer_text(&option), report);
            option.size = 0;
            depth = 0;
            if (*c == '\0')
                return;
            continue;
        }
        depth += (*c == '{' || *c == '[' || *c == '(') - (*c == '}' || *c == ']' || *c == ')');
        if (*c == '\\' && c[1] && c[1] != ',')
            buffer_add_byte(&option, *c);
        c += *c == '\\' && c[1];
        buffer_add_byte(&option, *c);
    }
}

static bool is_synchronous(const struct mount_options *options)
{
    bool is = false;
    for (size_t i = 0; i < options->fuse.count; i++)
        is = text_equals(options->fuse.items[i], "sync") ||
             (is && !text_equals(options->fuse.items[i], "async"));
    return is;
}

void mount_options_finish(struct mount_options *options, struct report *report)
{
    if (!options->completed_name)
        options->completed_name = xstrdup(".completed");
    if (!options->sink_name)
        options->sink_name = xstrdup("sink");
    if (!options->outbox_name)
        options->outbox_name = xstrdup(".outbox");
    if (!is_plain_name(options->outbox_name))
        report_add(&report->errors, "-o outbox_name: give a name with no slash");
    /* Under passthrough, the kernel ignores that the mount is synchronous. */
    options->no_passthrough |= is_synchronous(options);
    if (!options->max_threads)
        options->max_threads = DEFAULT_THREADS;
    if (!is_plain_name(options->completed_name) || !is_plain_name(options->sink_name) ||
        text_equals(options->completed_name, options->sink_name))
        report_add(&report->errors,
                   "-o completed_name, -o sink_name: give two different names, each with no slash");
}

void mount_options_free(struct mount_options *options)
{
    free(options->config);
    free(options->state);
    free(options->clock);
    free(options->completed_name);
    free(options->sink_name);
    free(options->outbox_name);
    strings_free(&options->overrides);
    strings_free(&options->fuse);
}
