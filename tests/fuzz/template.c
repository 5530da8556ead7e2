/* A template on the first line, and then a value, which must not lead out of the tree. */
#include "fuzz.h"

#include "config/template/template.h"

static size_t count_of(const char *text, const char *part)
{
    size_t count = 0;
    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

static void check_directory(const char *text, const struct template *template,
                            const struct template_values *values)
{
    AUTO_BUFFER struct buffer out = {0};
    buffer_add_byte(&out, '/');
    if (template_render(template, values, &out, &(struct error){0}) < 0)
        return;
    buffer_add_byte(&out, '/');
    require(strlen(buffer_text(&out)) == out.size && !strstr(out.data, "/../"));
    require(strstr(text, "path:segments") || count_of(out.data, "/") <= count_of(text, "/") + 2);
    require(template_window_end(template, values->time) > values->time);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice value = {(const char *)data, size};
    AUTO_FREE char *text = take_line(&value);
    AUTO_FREE struct slice *slices = xcalloc(size + 1, sizeof *slices);
    const int64_t time = (int64_t)size << 30;
    const struct template_values values = {time, time, slices, slices, "f", "i", "h", false};
    for (size_t i = 0; i <= size; i++)
        slices[i] = value;
    for (enum template_kind kind = TEMPLATE_DIRECTORY; kind <= TEMPLATE_TIME_BASIS; kind++) {
        struct template *template = NULL;
        struct template_inputs inputs = {0};
        struct error error;
        bool is_valid =
            template_parse(text, &(struct template_setting){.kind = kind, .inputs = &inputs},
                           &template, &error) == 0;
        if (is_valid && kind == TEMPLATE_DIRECTORY)
            check_directory(text, template, &values);
        if (is_valid && kind == TEMPLATE_TIME_BASIS)
            (void)template_time(template, &values, &(int64_t){0}, &error); /* it may be no time */
        template_free(template);
        template_inputs_free(&inputs);
    }
    free(template_translate(text));
    return 0;
}
