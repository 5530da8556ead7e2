#include "ship/delivery/destination.h"

#include <pwd.h>
#include <unistd.h>

#include "base/os/files.h"
#include "base/regex.h"
#include "base/text.h"
#include "ship/delivery/hadoop.h"

#define NO_CREDENTIALS                                                                             \
    "credentials belong in rclone's configuration or environment, not in the destination"

#define HOST "([\\w.-]+|\\[[0-9a-fA-F:]+\\])(?::([1-9]\\d{0,4}))?"
/* The start of rclone's REMOTE,NAME=VALUE,...:PATH. */
#define WITH_OPTIONS ":?[^:/,]+(?:,\\w+(?:=(?:(?:'[^']*')++|(?:\"[^\"]*\")++|[^,:]*+))?)*"
/* The names of options that point to a secret, or say how one is used, hold none. */
#define SECRET_OPTION                                                                              \
    "(?!\\w*_(?:file|path|command|agent|exchange|algorithms)=|ask_|token_url=)\\w*(?:key|pass|"    \
    "secret|token|sas)\\w*="

#define GROUP(n) (int)groups[n].size, groups[n].data

static const struct rclone_need for_any = {"a destination", 6000, 0, 0};
static const struct rclone_need for_name_nodes = {"a cluster with several NameNodes", 6500, 0, 0};
/* Older ones create containers, or send an empty access tier. */
static const struct rclone_need for_azure = {"Azure", 6300, 6400, 6502};

static bool matches(const char *pattern, const char *text, struct slice *groups)
{
    return regex_matches_once(pattern, slice_of(text), groups);
}

static void add_option(struct buffer *text, const char *name, const char *value)
{
    buffer_printf(text, ",%s='", name);
    for (; *value; value++)
        buffer_add(text, *value == '\'' ? "''" : value, *value == '\'' ? 2 : 1);
    buffer_add_byte(text, '\'');
}

/* An option in a remote's name would win over rclone's variable for it. `value` may be NULL. */
static void add_default(struct buffer *text, const char *variable, const char *name,
                        const char *value)
{
    if (value && !getenv(variable))
        add_option(text, name, value);
}

static const char *first_set(const char *variable, const char *other)
{
    const char *value = getenv(variable);
    return value ? value : getenv(other);
}

/* rclone insists on a user for HDFS. Hadoop's own clients take this one. */
static void add_hdfs_user(struct buffer *text)
{
    char storage[4096];
    struct passwd entry;
    struct passwd *own = NULL;
    const char *name = getenv("HADOOP_USER_NAME");
    if (!name && getpwuid_r(geteuid(), &entry, storage, sizeof storage, &own) == 0 && own)
        name = own->pw_name;
    add_default(text, "RCLONE_HDFS_USERNAME", "username", name);
}

static int spell_hdfs(const struct slice *parts, struct buffer *text, struct remote *remote,
                      struct error *error)
{
    AUTO_FREE char *hosts = xmemdup(parts[1].data, parts[1].size);
    AUTO_CLUSTER struct cluster cluster = {0};
    AUTO_STRINGS struct strings addresses = {0};
    struct slice groups[3];
    if (!strpbrk(hosts, ":,") && hadoop_find_cluster(hosts, &cluster, error) < 0)
        return -EINVAL;
    for (char *rest = cluster.name_nodes ? cluster.name_nodes : hosts, *host;
         (host = strsep(&rest, ","));) {
        if (!matches(HOST, host, groups))
            return FAIL(
                error, -EINVAL,
                "write each NameNode as HOST or HOST:PORT, as in hdfs://a:8020,b:8020/PATH");
        groups[2] = groups[2].data ? groups[2] : slice_of("8020");
        ARRAY_PUSH(&addresses, xasprintf("%.*s:%.*s", GROUP(1), GROUP(2)));
    }
    if (addresses.count > 1)
        remote->need = &for_name_nodes;
    AUTO_FREE char *name_nodes = strings_join(&addresses, ",");
    buffer_add_text(text, ":hdfs");
    add_option(text, "namenode", name_nodes);
    add_hdfs_user(text);
    add_default(text, "RCLONE_HDFS_SERVICE_PRINCIPAL_NAME", "service_principal_name",
                cluster.principal);
    add_default(text, "RCLONE_HDFS_DATA_TRANSFER_PROTECTION", "data_transfer_protection",
                cluster.protection);
    buffer_printf(text, ":%s", parts[2].size ? parts[2].data : "/");
    return 0;
}

static void spell_azure(const struct slice *groups, struct buffer *text)
{
    AUTO_FREE char *endpoint = xasprintf("https://%.*s.blob.%.*s", GROUP(2), GROUP(3));
    buffer_printf(text, ":azureblob,no_check_container=true,account='%.*s'", GROUP(2));
    /* The public cloud is rclone's default, which its emulator and SAS settings replace. */
    if (!strcasestr(endpoint, ".core.windows.net"))
        add_default(text, "RCLONE_AZUREBLOB_ENDPOINT", "endpoint", endpoint);
    buffer_printf(text, ":%.*s%.*s", GROUP(1), GROUP(4));
}

static void spell_s3(const char *path, struct buffer *text)
{
    const char *endpoint = first_set("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL");
    buffer_add_text(text, ":s3,no_check_bucket=true");
    add_default(text, "RCLONE_S3_PROVIDER", "provider",
                endpoint || getenv("RCLONE_S3_ENDPOINT") ? "Other" : "AWS");
    add_default(text, "RCLONE_S3_ENDPOINT", "endpoint", endpoint);
    add_default(text, "RCLONE_S3_REGION", "region", first_set("AWS_REGION", "AWS_DEFAULT_REGION"));
    add_default(text, "RCLONE_S3_ENV_AUTH", "env_auth",
                getenv("RCLONE_S3_ACCESS_KEY_ID") ? NULL : "true");
    buffer_printf(text, ":%s", path);
}

static bool holds_secret(const char *destination)
{
    return matches("(?is)(?:(?:hdfs|s3a?)://[^/]*@|\\w+://.*\\?|(?:abfs|wasb)s?://[^/@]*:).*",
                   destination, NULL) ||
           matches("(?is)rclone:" WITH_OPTIONS ",(?:" SECRET_OPTION
                   "|\\w+=['\"]\\w+://[^/@'\"]*:[^/@'\"]*@).*",
                   destination, NULL);
}

int destination_remote(const char *destination, struct remote *remote, struct error *error)
{
    AUTO_BUFFER struct buffer text = {0};
    struct slice groups[5];
    *remote = (struct remote){NULL, &for_any};
    if (holds_secret(destination))
        return FAIL(error, -EINVAL, NO_CREDENTIALS);
    if (matches("(?i)hdfs://([^/]*)(/.*|)", destination, groups)) {
        if (spell_hdfs(groups, &text, remote, error) < 0)
            return -EINVAL;
    } else if (matches("(?i)(?:abfs|wasb)s?://"
                       "([a-z0-9$-]+)@([a-z0-9]+)\\.(?:dfs|blob)\\.(core\\.[a-z.]+)(/.*|)",
                       destination, groups)) {
        remote->need = &for_azure;
        spell_azure(groups, &text);
    } else if (matches("(?i)s3a?://([\\w.-]+(?:/.*|))", destination, groups)) {
        spell_s3(groups[1].data, &text);
    } else if (matches("rclone:(" WITH_OPTIONS ")(:.*)", destination, groups)) {
        /* With that option rclone finds an empty file under every name. The last value counts. */
        const bool is_blind =
            matches("rclone:" WITH_OPTIONS ",no_head_object\\b.*", destination, NULL);
        buffer_printf(&text, "%.*s%s%.*s", GROUP(1), is_blind ? ",no_head_object=false" : "",
                      GROUP(2));
    } else {
        return FAIL(error, -EINVAL,
                    "use local, hdfs://HOST:PORT/PATH, s3://BUCKET/PATH, "
                    "abfss://CONTAINER@ACCOUNT.dfs.core.windows.net/PATH, rclone:REMOTE:PATH, or "
                    "for a directory rclone::local:/PATH");
    }
    remote->text = buffer_take(&text);
    return 0;
}

void remote_free(struct remote *remote)
{
    replace_string(&remote->text, NULL);
}

char *destination_join(const char *destination, const char *path)
{
    return text_ends_with(destination, ":") ? xasprintf("%s%s", destination, path)
                                            : path_join(destination, path);
}
