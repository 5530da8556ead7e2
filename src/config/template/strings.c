/* StreamSets' functions on text, which are those of Java's String. */
#include "config/template/tree.h"

#include <locale.h>
#include <pthread.h>
#include <wctype.h>

#include "base/text.h"

static locale_t unicode;

static void load_unicode(void)
{
    unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
}

static void change_case(struct slice text, bool upper, struct buffer *out)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)pthread_once(&once, load_unicode); /* without it, only ASCII changes */
    for (size_t length; text.size > 0; text = slice_from(text, MAX(length, 1U))) {
        length = utf8_length(text);
        wint_t c = (unsigned char)*text.data & (length > 1 ? 0xffU >> (length + 1) : 0xffU);
        for (size_t i = 1; i < length; i++)
            c = c << 6 | (text.data[i] & 0x3f);
        if (length == 0)
            buffer_add_byte(out, *text.data);
        else if (unicode)
            utf8_add(out, upper ? towupper_l(c, unicode) : towlower_l(c, unicode));
        else
            utf8_add(out, upper ? towupper(c) : towlower(c));
    }
}

/* Java takes control characters off too. */
static struct slice trim(struct slice text)
{
    while (text.size > 0 && (unsigned char)text.data[0] <= ' ')
        text = slice_from(text, 1);
    while (text.size > 0 && (unsigned char)text.data[text.size - 1] <= ' ')
        text.size--;
    return text;
}

static size_t offset_of_character(struct slice text, int64_t index)
{
    size_t at = 0;
    for (; index > 0 && at < text.size; index--)
        at += MAX(utf8_length(slice_from(text, at)), 1U);
    return at;
}

static void replace(struct slice text, struct slice old, struct slice new, struct buffer *out)
{
    for (const char *found; old.size > 0 && out->size <= LONGEST_VALUE &&
                            (found = memmem(text.data, text.size, old.data, old.size));) {
        buffer_add(out, text.data, (size_t)(found - text.data));
        buffer_add(out, new.data, new.size);
        text = slice_from(text, (size_t)(found - text.data) + old.size);
    }
    buffer_add(out, text.data, text.size);
}

int strings_apply(const struct node *node, const struct datum *arguments, struct buffer *out,
                  bool *found)
{
    struct slice groups[REGEX_MAX_GROUPS + 1];
    struct slice text = arguments[0].text;
    *found = true;
    switch (node->operation) {
    case OP_LOWER:
    case OP_UPPER:
        change_case(text, node->operation == OP_UPPER, out);
        return 0;
    case OP_REPLACE:
        replace(text, arguments[1].text, arguments[2].text, out);
        return 0;
    case OP_REPLACE_ALL:
        return regex_replace_all(node->regex, text, node->text, LONGEST_VALUE, out);
    case OP_CAPTURE: {
        enum regex_result result = regex_match(node->regex, text, groups);
        if (result == REGEX_GAVE_UP)
            return -EINVAL;
        text = result == REGEX_MATCH ? groups[node->arguments[2]->number] : (struct slice){0};
        *found = text.data != NULL;
        break;
    }
    case OP_SUBSTRING:
        text.size = offset_of_character(text, node->arguments[2]->number);
        text = slice_from(text, offset_of_character(text, node->arguments[1]->number));
        break;
    default:
        text = trim(text);
    }
    buffer_add(out, text.data, text.size);
    return 0;
}
