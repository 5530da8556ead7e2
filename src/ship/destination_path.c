#include "ship/destination_path.h"

#include "base/os/files.h"
#include "base/os/host.h"
#include "base/text.h"
#include "base/time/calendar.h"
#include "files/matching/naming.h"
#include "ship/archive/manifest.h"

enum { LONGEST_EXTENSION = 16 };

static int lay_out(const struct consumer *consumer, const struct file_row *row, char **directory,
                   struct error *error)
{
    if (!consumer->directory) {
        *directory = path_directory(row->path);
        return 0;
    }
    const struct host_name host = host_name();
    const int64_t modified = floor_div(row->modified_ns, NS_PER_MS);
    const struct template_values values = {
        .time = modified, .arrival = modified, .file = row->path, .hostname = host.text};
    AUTO_BUFFER struct buffer text = {0};
    AUTO_STRINGS struct strings parts = {0};
    struct error cause;
    if (template_render(consumer->directory, &values, &text, &cause) < 0)
        return FAIL(error, -EINVAL, "consumer.directory.template: %s", cause.message);
    AUTO_FREE char *whole = xstrdup(buffer_text(&text));
    for (char *rest = whole, *part; (part = strsep(&rest, "/"));) {
        if (text_equals(part, ".."))
            return FAIL(error, -EINVAL, "consumer.directory.template leads out of the destination");
        if (*part && !text_equals(part, "."))
            strings_add(&parts, part);
    }
    *directory = strings_join(&parts, "/");
    return 0;
}

int destination_directory(const struct consumer *consumer, const struct file_row *row,
                          char **directory, struct error *error)
{
    int result = lay_out(consumer, row, directory, error);
    /* Or a user's file could pass for a manifest, which root's `restore` believes. */
    if (result == 0 && consumer->archive && path_below(MANIFESTS_NAME, *directory)) {
        AUTO_FREE char *wanted = *directory;
        *directory = xasprintf(MANIFESTS_NAME "_%s", wanted + strlen(MANIFESTS_NAME));
    }
    return result;
}

char *name_with_ending(const char *name, const char *ending)
{
    return xasprintf("%.*s%s", (int)utf8_fit(slice_of(name), NAME_MAX - strlen(ending)), name,
                     ending);
}

/* Empty for a date or a number, as in app.log-20260311, which must stay to tell files apart. */
static const char *format_extension(const char *name)
{
    const char *extension = path_extension(name);
    const char *end = extension + strlen(extension);
    for (const char *c = extension + (*extension != '\0'); *c; c++)
        if (!is_letter(*c) && (c == extension + 1 || !is_digit(*c)))
            return end;
    return end - extension <= LONGEST_EXTENSION ? extension : end;
}

static char *without_packing(const char *name)
{
    return xmemdup(
        name, (size_t)((packing_of_name(name) ? path_extension(name) : strchr(name, 0)) - name));
}

char *converted_name(const struct file_row *row, const char *suffix)
{
    AUTO_FREE char *name = without_packing(row->shown);
    if (suffix)
        name[format_extension(name) - name] = '\0';
    return name_with_ending(name, suffix ? suffix : "");
}

static char *made_plain(char *name)
{
    for (char *c = name; *c; c++)
        if (!is_letter(*c) && !is_digit(*c) && !strchr(".-", *c))
            *c = '_';
    return name;
}

char *converter_input_name(const struct file_row *row)
{
    AUTO_STRINGS struct strings names = {0};
    strings_add(&names, path_name(row->path));
    earlier_paths(path_name(row->path), &names);
    AUTO_FREE char *live = without_packing(names.items[names.count - 1]);
    AUTO_FREE char *stem = converted_name(row, "");
    const enum packing packing =
        row->content.packing ? row->content.packing : packing_of_name(path_name(row->path));
    AUTO_FREE char *ending = xasprintf("%s%s", format_extension(live), packing_extension(packing));
    return made_plain(name_with_ending(stem, ending));
}

char *converter_output_name(const struct file_row *row, const char *suffix)
{
    return made_plain(converted_name(row, suffix));
}
