#include "config/document.h"

#include "base/os/files.h"
#include "base/text.h"
#include "config/keys.h"
#include "config/properties.h"

static void report_syntax(const char *name, const json_error_t *error, struct report *report)
{
    const char *hint = "";
    if (strstr(error->text, "invalid escape"))
        hint = "; in JSON, a backslash is written twice";
    else if (strstr(error->text, "expected near '}'") || strstr(error->text, "token near ']'"))
        hint = "; JSON allows no comma after the last item";
    else if (strstr(error->text, "near '/'") || strstr(error->text, "near '#'"))
        hint = "; JSON has no comments";
    else if (strstr(error->text, "near '''") || strstr(error->text, "near '“'"))
        hint = "; JSON needs straight double quotes";
    else if (json_error_code(error) == json_error_invalid_utf8)
        hint = "; save the file as UTF-8";
    report_add(&report->errors, "%s:%d:%d: %s%s", name, error->line, error->column, error->text,
               hint);
}

/* jansson quotes only short keys, so this one is read back from where the parser stopped. */
static void report_duplicate(const char *name, struct slice text, const json_error_t *error,
                             struct report *report)
{
    size_t end = MIN((size_t)MAX(error->position, 1), text.size) - 1;
    const char *quote = memrchr(text.data, '"', end);
    const char *key = quote ? quote + 1 : text.data + end;
    report_add(&report->errors, "%s:%d:%d: %.*s: duplicate key; keep one of the two", name,
               error->line, error->column, (int)(text.data + end - key), key);
}

static json_t *parse_json(const char *name, struct slice text, struct report *report)
{
    json_error_t error;
    json_t *document = json_loadb(text.data, text.size, JSON_REJECT_DUPLICATES, &error);
    if (!document && json_error_code(&error) == json_error_duplicate_key) {
        report_duplicate(name, text, &error, report);
        document = json_loadb(text.data, text.size, 0, &error);
    }
    if (!document) {
        report_syntax(name, &error, report);
    } else if (!json_is_object(document)) {
        report_add(&report->errors, "%s: expected one JSON object of keys, not a list", name);
        json_decref(document);
        return NULL;
    }
    return document;
}

static json_t *connector_keys(const json_t *document)
{
    json_t *inner = json_object_get(document, "config");
    return json_is_object(inner) ? inner : NULL;
}

static void refuse_outer_keys(const char *name, json_t *document, struct report *report)
{
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (document, key, value)
        if (key_meant(key) != KEY_COUNT)
            report_add(&report->errors, "%s: %s: in a connector file, keys go inside \"config\"",
                       name, key);
}

json_t *document_keys(json_t *document)
{
    json_t *inner = connector_keys(document);
    return inner ? inner : document;
}

bool document_is_connector(const json_t *document)
{
    return connector_keys(document) || json_object_get(document, "connector.class");
}

json_t *document_parse(const char *name, struct slice text, struct report *report)
{
    text = slice_skip_bom(text);
    if (memchr(text.data, '\0', text.size)) {
        report_add(&report->errors,
                   "%s: it holds NUL bytes, as UTF-16 does; save the file as UTF-8", name);
        return NULL;
    }
    struct slice content = slice_trim(text);
    if (content.size == 0) {
        report_add(&report->errors, "%s: the file is empty; write {} for the defaults", name);
        return NULL;
    }
    if (!text_ends_with(name, ".json") && !strchr("{[\"/", content.data[0]))
        return properties_parse(name, text, report);
    json_t *document = parse_json(name, text, report);
    if (connector_keys(document))
        refuse_outer_keys(name, document, report);
    return document;
}

json_t *document_read(const char *path, struct report *report)
{
    AUTO_BUFFER struct buffer text = {0};
    int result = read_file(path, DOCUMENT_MAX_SIZE, &text);
    if (result == 0)
        return document_parse(path, buffer_slice(&text), report);
    report_add(&report->errors, "%s: %s", path,
               result == -EFBIG ? "a configuration may be 1 MiB at most" : error_text(result));
    return NULL;
}
