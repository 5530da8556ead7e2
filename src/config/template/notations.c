/* The templates of other tools: strftime's, Logstash's, Vector's and Kafka Connect's. */
#include "config/template/template.h"

#include "base/regex.h"
#include "base/text.h"

/* Joda's letters, in which quotes hold plain text. */
static void add_date_letters(struct slice pattern, struct buffer *out)
{
    static const char *const names[][2] = {
        {"YYYY", "YYYY"}, {"yyyy", "YYYY"}, {"YY", "YY"}, {"yy", "YY"}, {"MM", "MM"},
        {"dd", "DD"},     {"DD", "DD"},     {"HH", "hh"}, {"mm", "mm"}, {"ss", "ss"}};
    bool is_quoted = false;
    for (size_t at = 0; at < pattern.size; at++) {
        size_t i = is_quoted ? COUNT_OF(names) : 0;
        while (i < COUNT_OF(names) && !(at + strlen(names[i][0]) <= pattern.size &&
                                        text_starts_with(pattern.data + at, names[i][0])))
            i++;
        if (i < COUNT_OF(names)) {
            buffer_printf(out, "${%s()}", names[i][1]);
            at += strlen(names[i][0]) - 1;
        } else if (pattern.data[at] == '\'') {
            is_quoted = !is_quoted;
        } else {
            buffer_add_byte(out, pattern.data[at]);
        }
    }
}

static void add_strftime(char letter, struct buffer *out)
{
    static const char letters[] = "YymdHMSF";
    static const char *const variables[] = {
        "${YYYY()}", "${YY()}", "${MM()}", "${DD()}",
        "${hh()}",   "${mm()}", "${ss()}", "${YYYY()}-${MM()}-${DD()}"};
    buffer_add_text(out, variables[strchr(letters, letter) - letters]);
}

/* From host, [a][b] or .a.b */
static void add_field(struct slice name, struct buffer *out)
{
    buffer_add_text(out, "${record:value('/");
    for (size_t i = *name.data == '[' || *name.data == '.'; i < name.size; i++)
        if (name.data[i] != ']')
            buffer_add_byte(
                out, (char)(name.data[i] == '[' || name.data[i] == '.' ? '/' : name.data[i]));
    buffer_add_text(out, "')}");
}

char *template_translate(const char *text)
{
    enum { STRFTIME = 1, LOGSTASH_DATE, FIELD, JODA, GROUPS };
    /* One of our own variables is passed over. */
    static const char pattern[] =
        "\\$\\{(?:'[^']*'|\"[^\"]*\"|[^}])*+\\}(*SKIP)(*FAIL)|%(?![0-9A-F]{2})([YymdHMSF])|%\\{\\+("
        "[^}]+)\\}|"
        "(?|%\\{([\\w\\[\\]@.-]+)\\}|\\{\\{ *([\\w@.-]+) *\\}\\})|"
        "('\\w+'=[YyMdHms]+|(?<=^|/)(?:YYYY|yyyy)(?:[-/._]?(?:MM|dd|DD|HH|mm))+(?=/|$))";
    AUTO_BUFFER struct buffer ours = {0};
    struct regex *regex = NULL;
    struct slice groups[GROUPS];
    struct slice rest = slice_of(text);
    if (regex_new(pattern, REGEX_SEARCH, &regex, &(struct error){0}) < 0)
        return NULL;
    while (regex_match(regex, rest, groups) == REGEX_MATCH) {
        size_t before = (size_t)(groups[0].data - rest.data);
        buffer_add(&ours, rest.data, before);
        if (groups[STRFTIME].data)
            add_strftime(*groups[STRFTIME].data, &ours);
        else if (groups[FIELD].data)
            add_field(groups[FIELD], &ours);
        else
            add_date_letters(groups[groups[JODA].data ? JODA : LOGSTASH_DATE], &ours);
        rest = slice_from(rest, before + groups[0].size);
    }
    regex_free(regex);
    return rest.data == text ? NULL : xasprintf("%s%s", buffer_text(&ours), rest.data);
}
