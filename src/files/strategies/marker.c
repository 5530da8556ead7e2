#include "base/os/files.h"
#include "base/regex.h"
#include "base/text.h"
#include "base/time/timespec.h"
#include "base/unpack.h"
#include "config/keys.h"
#include "config/template/template.h"
#include "files/strategies/builtin.h"

#define NAME_KEY "completion.marker.name"

static void release(void *instance)
{
    template_free(instance);
}

static const char *find_parameter(const void *context, const char *name)
{
    const struct settlefs_settings *settings = context;
    AUTO_FREE char *key = xasprintf(PARAMETER_KEY_PREFIX "%s", name);
    return settings->text(settings, key);
}

static int parse_name(const struct settlefs_settings *settings, struct template **name,
                      struct error *error)
{
    struct template_inputs inputs = {0};
    const struct template_setting setting = {
        .kind = TEMPLATE_NAME, .inputs = &inputs, .parameter = find_parameter, .context = settings};
    int result = template_parse(settings->text(settings, NAME_KEY), &setting, name, error);
    template_inputs_free(&inputs);
    if (result < 0)
        return result;
    if (template_needs(*name) & ~(unsigned)NEEDS_FILE_NAME)
        return FAIL(error, -EINVAL,
                    "only ${file:name()}, ${file:stem()} and ${file:extension()} can be used here");
    const char *text = settings->text(settings, NAME_KEY);
    if (!*text || is_dot_name(text) ||
        regex_matches_once("\\$\\{ *file:name *\\( *\\) *\\}", slice_of(text), NULL))
        return FAIL(error, -EINVAL,
                    "every file would be its own marker; write _SUCCESS or ${file:name()}.done");
    return 0;
}

static int configure(const struct settlefs_settings *settings, void **instance)
{
    struct error error;
    struct template *name = NULL;
    if (parse_name(settings, &name, &error) < 0) {
        template_free(name);
        return settings->fail(settings, NAME_KEY, error.message);
    }
    *instance = name;
    return 0;
}

/* A marker that an earlier file has left behind is older than this one. */
static void judge_beside(const struct settlefs_file *file, const char *marker,
                         const struct stat *status, struct settlefs_verdict *verdict)
{
    if (!counts_for(status->st_uid, file)) {
        verdict->depends_on |= SETTLEFS_WRITES_BESIDE;
        verdict_set(verdict, SETTLEFS_PENDING, "%s is another user's.", marker);
        return;
    }
    if (timespec_ms(status->st_mtim) < file->modified) {
        verdict->depends_on |= SETTLEFS_WRITES_BESIDE;
        verdict_set(verdict, SETTLEFS_PENDING, "It was modified after %s.", marker);
        return;
    }
    closed_judge_quiet(file, verdict);
    if (verdict->state == SETTLEFS_PENDING) /* where writers cannot be known, the marker must do */
        return;
    verdict_set(verdict, SETTLEFS_COMPLETED, "%s is beside it.", marker);
    text_format(((const struct judged_file *)file)->marker, NAME_MAX + 1, "%s", marker);
}

static void judge_as(void *instance, const struct settlefs_file *file, const char *name,
                     struct settlefs_verdict *verdict)
{
    AUTO_BUFFER struct buffer rendered = {0};
    struct error cause;
    if (template_render(instance, &(struct template_values){.file = name, .verbatim = true},
                        &rendered, &cause) < 0) {
        verdict_set(verdict, SETTLEFS_INVALID, "It has no marker's name: %s.", cause.message);
        return;
    }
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
        judge_beside(file, marker, &status, verdict);
    else if (result == -ENOENT)
        verdict_set(verdict, SETTLEFS_PENDING, "There is no %s beside it yet.", marker);
    else
        verdict_set(verdict, SETTLEFS_INVALID, "Cannot look for %s: %s.", marker,
                    error_text(result));
}

/* A file that is compressed keeps the marker that it had. */
static void should_complete(void *instance, const struct settlefs_file *file,
                            struct settlefs_verdict *verdict)
{
    judge_as(instance, file, file->name, verdict);
    if (verdict->state != SETTLEFS_PENDING || packing_of_name(file->name) == PACKING_NONE)
        return;
    AUTO_FREE char *plain = xmemdup(file->name, (size_t)(path_extension(file->name) - file->name));
    struct settlefs_verdict as_plain = *verdict;
    judge_as(instance, file, plain, &as_plain);
    verdict->depends_on |= as_plain.depends_on;
    if (as_plain.state == SETTLEFS_COMPLETED)
        *verdict = as_plain;
}

const struct settlefs_strategy marker_strategy =
    SETTLEFS_STRATEGY_FIELDS(.name = "marker", .configure = configure,
                             .should_complete = should_complete, .release = release);
