/* A whole template, and what can be asked of it. */
#include "config/template/tree.h"

static void clear(struct template *template)
{
    for (size_t i = 0; i < template->parts.count; i++)
        node_free(template->parts.items[i]);
    free(template->parts.items);
    free(template->clocks.items);
    free(template->time_format);
    *template = (struct template){.kind = template->kind};
}

int template_parse(const char *text, const struct template_setting *setting,
                   struct template **template, struct error *error)
{
    struct template *made = *template = NEW(struct template);
    struct parser parser = {
        .text = text, .at = text, .setting = setting, .template = made, .error = error};
    made->kind = setting->kind;
    made->zone = setting->zone;
    replace_string(&made->time_format, setting->time_format);
    if (parse_parts(&parser) == 0 && template_settle(&parser) == 0)
        return 0;
    clear(made);
    return -EINVAL;
}

void template_free(struct template *template)
{
    if (template)
        clear(template);
    free(template);
}

void template_inputs_free(struct template_inputs *inputs)
{
    strings_free(&inputs->fields);
    strings_free(&inputs->attributes);
}

unsigned template_needs(const struct template *template)
{
    return template->needs;
}

uint32_t template_fields(const struct template *template)
{
    return template->fields;
}

bool template_is_arrival(const struct template *template)
{
    return template->parts.count == 1 && template->parts.items[0]->operation == OP_ARRIVAL;
}

int template_sole_field(const struct template *template)
{
    return template->parts.count == 1 && template->parts.items[0]->operation == OP_FIELD
               ? (int)template->parts.items[0]->number
               : -1;
}

bool template_shows_other_time(const struct template *template)
{
    return template->shows_other_time;
}

static bool starts_with_text(const struct template *template)
{
    return template->parts.count > 0 && template->parts.items[0]->operation == OP_TEXT;
}

const char *template_start(const struct template *template)
{
    return starts_with_text(template) ? template->parts.items[0]->text : "";
}

void template_set_start(struct template *template, const char *start)
{
    replace_string(&template->parts.items[0]->text, start);
}

bool template_is_fixed(const struct template *template)
{
    return template->parts.count == starts_with_text(template);
}

/* NOLINTNEXTLINE(misc-no-recursion): a template's depth is bounded */
static bool uses_field(const struct node *node)
{
    bool uses = node && node->operation == OP_FIELD;
    for (size_t i = 0; node && !uses && i < MOST_ARGUMENTS; i++)
        uses = uses_field(node->arguments[i]);
    return uses;
}

size_t template_plain_levels(const struct template *template, const struct template_values *values)
{
    size_t first = 0;
    while (first < template->parts.count && !uses_field(template->parts.items[first]))
        first++;
    if (first == template->parts.count)
        return SIZE_MAX;
    struct node stand_in = {.operation = OP_TEXT, .text = (char[]){"x"}};
    struct template head = *template;
    memset(&head.parts, 0, sizeof head.parts);
    for (size_t i = 0; i <= first; i++)
        ARRAY_PUSH(&head.parts, i < first ? template->parts.items[i] : &stand_in);
    AUTO_BUFFER struct buffer text = {0};
    int result = template_render(&head, values, &text, &(struct error){0});
    free((void *)head.parts.items);
    size_t levels = 0;
    for (const char *c = result < 0 ? template_start(template) : buffer_text(&text); *c; c++)
        levels += *c == '/';
    return levels;
}
