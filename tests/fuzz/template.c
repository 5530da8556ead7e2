/* A template on the first line, and then a value, which must not leave its segment. */
#include "fuzz.h"

#include "template/template.h"

static size_t count_of(const char *text, const char *part)
{
    size_t count = 0;
    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice value = {(const char *)data, size};
    AUTO_FREE char *text = take_line(&value);
    AUTO_FREE struct slice *values = xcalloc(size + 1, sizeof *values);
    AUTO_BUFFER struct buffer out = {0};
    struct template template = {0};
    struct template_inputs inputs = {0};
    struct error error;
    for (size_t i = 0; i <= size; i++)
        values[i] = value;
    buffer_add_byte(&out, '/');
    if (template_parse(&template, text, TEMPLATE_DIRECTORY, &inputs, &error) == 0 &&
        template_render(
            &template,
            &(struct template_values){calendar_split(0), values, values, "f", "i", "h", false},
            &out)) {
        buffer_add_byte(&out, '/');
        require(strlen(buffer_text(&out)) == out.size && !strstr(out.data, "/../"));
        require(count_of(out.data, "/") <= count_of(text, "/") + 2);
        require(template_window_end(&template, ZONE_UTC, (int64_t)size << 30) > (int64_t)size
                                                                                    << 30);
    }
    template_free(&template);
    template_inputs_free(&inputs);
    return 0;
}
