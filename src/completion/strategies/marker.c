#include "completion/strategies/builtin.h"
#include "os/files.h"
#include "template/template.h"

#define NAME_KEY "completion.marker.name"

static void release(void *instance)
{
    template_free(instance);
    free(instance);
}

static int parse_name(struct template *name, const char *text, struct error *error)
{
    struct template_inputs inputs = {0};
    int result = template_parse(name, text, TEMPLATE_NAME, &inputs, error);
    template_inputs_free(&inputs);
    if (result == 0 && (!*text || is_dot_name(text) ||
                        (name->parts.count == 1 && template_uses(name, PART_FILE_NAME))))
        return FAIL(error, -EINVAL,
                    "every file would be its own marker; write _SUCCESS or ${file:name()}.done");
    for (size_t i = 0; result == 0 && i < name->parts.count; i++) {
        enum part_kind kind = name->parts.items[i].kind;
        if (kind != PART_TEXT && kind != PART_FILE_NAME && kind != PART_FILE_STEM &&
            kind != PART_FILE_EXTENSION)
            return FAIL(
                error, -EINVAL,
                "only ${file:name()}, ${file:stem()} and ${file:extension()} can be used here");
    }
    return result;
}

static int configure(const struct settlefs_settings *settings, void **instance)
{
    struct error error;
    *instance = NEW(struct template);
    if (parse_name(*instance, settings->text(settings, NAME_KEY), &error) == 0)
        return 0;
    release(*instance);
    return settings->fail(settings, NAME_KEY, error.message);
}

static void should_complete(void *instance, const struct settlefs_file *file,
                            struct settlefs_verdict *verdict)
{
    AUTO_BUFFER struct buffer rendered = {0};
    template_render(instance, &(struct template_values){.file = file->name, .verbatim = true},
                    &rendered);
    const char *marker = buffer_text(&rendered);
    struct stat status;
    int result = file->directory < 0 || !is_plain_name(marker)
                     ? -ENOENT
                     : checked(fstatat(file->directory, marker, &status, AT_SYMLINK_NOFOLLOW));
    verdict->depends_on = SETTLEFS_NAMES_BESIDE;
    /* Were it shipped first, the files beside it would be stranded. */
    if (strcmp(marker, file->name) == 0)
        verdict_set(verdict, SETTLEFS_PENDING, "It is the marker itself.");
    else if (result == 0)
        verdict_set(verdict, SETTLEFS_COMPLETED, "%s is beside it.", marker);
    else if (result == -ENOENT)
        verdict_set(verdict, SETTLEFS_PENDING, "There is no %s beside it yet.", marker);
    else
        verdict_set(verdict, SETTLEFS_INVALID, "Cannot look for %s: %s.", marker,
                    error_text(result));
}

const struct settlefs_strategy marker_strategy =
    SETTLEFS_STRATEGY_FIELDS(.name = "marker", .configure = configure,
                             .should_complete = should_complete, .release = release);
