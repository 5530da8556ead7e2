#include "ship/delivery/hadoop.h"

#include <expat.h>

#include "base/json.h"
#include "base/os/files.h"
#include "base/os/library.h"
#include "base/os/thread.h"
#include "base/regex.h"
#include "base/text.h"

enum { LARGEST_FILE = 4 << 20, MOST_SUBSTITUTIONS = 20 };

static struct {
    LIBRARY_MEMBER(XML_ParserCreate);
    LIBRARY_MEMBER(XML_SetUserData);
    LIBRARY_MEMBER(XML_SetElementHandler);
    LIBRARY_MEMBER(XML_SetCharacterDataHandler);
    LIBRARY_MEMBER(XML_Parse);
    LIBRARY_MEMBER(XML_GetErrorCode);
    LIBRARY_MEMBER(XML_ErrorString);
    LIBRARY_MEMBER(XML_GetCurrentLineNumber);
    LIBRARY_MEMBER(XML_ParserFree);
} expat;

struct reader {
    json_t *properties;
    struct buffer text;
    char *name, *value;
};

static int load_expat(struct error *error)
{
    static const struct library_function functions[] = {
        LIBRARY_FUNCTION(expat, XML_ParserCreate),
        LIBRARY_FUNCTION(expat, XML_SetUserData),
        LIBRARY_FUNCTION(expat, XML_SetElementHandler),
        LIBRARY_FUNCTION(expat, XML_SetCharacterDataHandler),
        LIBRARY_FUNCTION(expat, XML_Parse),
        LIBRARY_FUNCTION(expat, XML_GetErrorCode),
        LIBRARY_FUNCTION(expat, XML_ErrorString),
        LIBRARY_FUNCTION(expat, XML_GetCurrentLineNumber),
        LIBRARY_FUNCTION(expat, XML_ParserFree),
    };
    static struct mutex lock = MUTEX_INITIALIZER(LOCK_EXPAT_LOADING);
    GUARD(&lock);
    return expat.XML_ParserFree
               ? 0
               : library_load("libexpat.so.1", functions, COUNT_OF(functions), error);
}

static void start_element(void *context, const char *name UNUSED, const char **attributes UNUSED)
{
    ((struct reader *)context)->text.size = 0;
}

static void add_text(void *context, const char *text, int size)
{
    buffer_add(&((struct reader *)context)->text, text, (size_t)size);
}

static void end_element(void *context, const char *name)
{
    struct reader *reader = context;
    struct slice trimmed = slice_trim(buffer_slice(&reader->text));
    AUTO_FREE char *text = xmemdup(trimmed.data, trimmed.size);
    if (text_equals(name, "name") || text_equals(name, "value"))
        replace_string(*name == 'n' ? &reader->name : &reader->value, text);
    if (!text_equals(name, "property"))
        return;
    if (reader->name && reader->value)
        json_put(reader->properties, reader->name, json_text(reader->value));
    replace_string(&reader->name, NULL);
    replace_string(&reader->value, NULL);
}

static int read_properties(const char *folder, const char *name, json_t *properties,
                           struct error *error)
{
    AUTO_FREE char *path = path_join(folder, name);
    AUTO_BUFFER struct buffer bytes = {0};
    int result = read_file(path, LARGEST_FILE, &bytes);
    if (result < 0)
        return result == -ENOENT ? 0 : FAIL_CODE(error, result, "cannot read %s", path);
    if (load_expat(error) < 0)
        return FAIL(error, -ELIBACC, "reading %s needs libexpat: %s", path, error->message);
    struct reader reader = {.properties = properties};
    XML_Parser parser = expat.XML_ParserCreate(NULL);
    if (!parser)
        return FAIL_CODE(error, -ENOMEM, "cannot read %s", path);
    expat.XML_SetUserData(parser, &reader);
    expat.XML_SetElementHandler(parser, start_element, end_element);
    expat.XML_SetCharacterDataHandler(parser, add_text);
    if (expat.XML_Parse(parser, buffer_text(&bytes), (int)bytes.size, true) != XML_STATUS_OK)
        result = FAIL(error, -EINVAL, "%s, line %lu: %s", path,
                      (unsigned long)expat.XML_GetCurrentLineNumber(parser),
                      expat.XML_ErrorString(expat.XML_GetErrorCode(parser)));
    expat.XML_ParserFree(parser);
    buffer_free(&reader.text);
    free(reader.name);
    free(reader.value);
    return result;
}

/* With each ${other.name} filled in; NULL if it is not set. */
PRINTF_LIKE(2, 3) static char *property(const json_t *properties, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    AUTO_FREE char *name = xvasprintf(format, arguments);
    va_end(arguments);
    char *value = NULL;
    struct slice parts[4];
    replace_string(&value, json_get_text(properties, name, NULL));
    for (int i = 0; value && i < MOST_SUBSTITUTIONS &&
                    regex_matches_once("(.*?)\\$\\{([^}]+)\\}(.*)", slice_of(value), parts);
         i++) {
        AUTO_FREE char *other = xmemdup(parts[2].data, parts[2].size);
        AUTO_FREE char *before = value;
        value = xasprintf("%.*s%s%s", (int)parts[1].size, before,
                          json_get_text(properties, other, other), parts[3].data);
    }
    return value;
}

static int find_name_nodes(const json_t *properties, const char *service, char **name_nodes,
                           struct error *error)
{
    AUTO_STRINGS struct strings addresses = {0};
    AUTO_FREE char *ids = property(properties, "dfs.ha.namenodes.%s", service);
    for (char *rest = ids, *id; (id = strsep(&rest, ", \t\r\n"));) {
        if (!*id)
            continue;
        AUTO_FREE char *address =
            property(properties, "dfs.namenode.rpc-address.%s.%s", service, id);
        if (!address)
            return FAIL(error, -EINVAL,
                        "the files in HADOOP_CONF_DIR lack dfs.namenode.rpc-address.%s.%s", service,
                        id);
        strings_add(&addresses, address);
    }
    *name_nodes = addresses.count > 0
                      ? strings_join(&addresses, ",")
                      : property(properties, "dfs.namenode.rpc-address.%s", service);
    return 0;
}

static void find_kerberos(const json_t *properties, struct cluster *cluster)
{
    AUTO_FREE char *method = property(properties, "hadoop.security.authentication");
    if (!method || !text_equals_any_case(method, "kerberos"))
        return;
    cluster->principal = property(properties, "dfs.namenode.kerberos.principal");
    cluster->protection = property(properties, "dfs.data.transfer.protection");
    if (cluster->principal) /* rclone adds the realm */
        *strchrnul(cluster->principal, '@') = '\0';
    if (cluster->protection) /* any of a list is accepted */
        *strchrnul(cluster->protection, ',') = '\0';
}

static int find_default(const json_t *properties, char **name, struct error *error)
{
    struct slice groups[2];
    AUTO_FREE char *uri =
        property(properties,
                 json_object_get(properties, "fs.defaultFS") ? "fs.defaultFS" : "fs.default.name");
    if (!uri || !regex_matches_once("(?i)hdfs://([^/]+)/?", slice_of(uri), groups))
        return FAIL(error, -EINVAL,
                    "hdfs:///PATH needs HADOOP_CONF_DIR, and in its core-site.xml an fs.defaultFS "
                    "that starts with hdfs://");
    *name = xmemdup(groups[1].data, groups[1].size);
    return 0;
}

int hadoop_find_cluster(const char *name, struct cluster *cluster, struct error *error)
{
    const char *folder = getenv("HADOOP_CONF_DIR");
    json_auto_t *properties = json_object();
    AUTO_FREE char *fallback = NULL;
    if (folder && (read_properties(folder, "core-site.xml", properties, error) < 0 ||
                   read_properties(folder, "hdfs-site.xml", properties, error) < 0))
        return -EINVAL;
    if ((!*name && find_default(properties, &fallback, error) < 0) ||
        find_name_nodes(properties, fallback ? fallback : name, &cluster->name_nodes, error) < 0)
        return -EINVAL;
    if (!cluster->name_nodes)
        replace_string(&cluster->name_nodes, fallback);
    if (cluster->name_nodes)
        find_kerberos(properties, cluster);
    return 0;
}

void cluster_free(struct cluster *cluster)
{
    free(cluster->name_nodes);
    free(cluster->principal);
    free(cluster->protection);
}
