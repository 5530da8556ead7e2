#include "delivery/destination.h"

#include <pwd.h>
#include <stdlib.h>
#include <unistd.h>

#include "util/regex.h"
#include "util/text.h"

#define NO_CREDENTIALS                                                                             \
    "credentials belong in rclone's configuration or environment, not in the destination"

static bool matches(const char *pattern, const char *text, struct slice *groups)
{
    struct regex *regex = NULL;
    struct error unused;
    bool found = regex_new(pattern, REGEX_WHOLE, &regex, &unused) == 0 &&
                 regex_match(regex, slice_of(text), groups) == REGEX_MATCH;
    regex_free(regex);
    return found;
}

/* rclone insists on a user for HDFS. Hadoop's own clients take this one. */
static char *hdfs_user_setting(void)
{
    char storage[4096];
    struct passwd entry;
    struct passwd *own = NULL;
    const char *name = getenv("HADOOP_USER_NAME");
    if (!name && getpwuid_r(geteuid(), &entry, storage, sizeof storage, &own) == 0 && own)
        name = own->pw_name;
    return !name || strchr(name, '\'') || getenv("RCLONE_HDFS_USERNAME")
               ? xstrdup("")
               : xasprintf(",username='%s'", name);
}

#define GROUP(n) (int)groups[n].size, groups[n].data

int destination_remote(const char *destination, char **remote, struct error *error)
{
    struct slice groups[4];
    if (matches("(?i)(?:hdfs://[^/]*@|\\w+://.*\\?|abfss?://[^/@]*:|rclone:[^/"
                "]*,\\w*(?:key|pass|secret|token|sas)\\w*=).*",
                destination, NULL))
        return FAIL(error, -EINVAL, NO_CREDENTIALS);
    if (matches("(?i)hdfs://([\\w.-]+|\\[[0-9a-f:]+\\])(?::([1-9]\\d{0,4}))?(/.*|)", destination,
                groups)) {
        groups[2] = groups[2].data ? groups[2] : slice_of("8020");
        groups[3] = groups[3].size ? groups[3] : slice_of("/");
        AUTO_FREE char *user = hdfs_user_setting();
        *remote =
            xasprintf(":hdfs,namenode='%.*s:%.*s'%s:%.*s", GROUP(1), GROUP(2), user, GROUP(3));
    } else if (matches("(?i)abfss?://([a-z0-9$-]+)@([a-z0-9]+)\\.dfs\\.core\\.windows\\.net(/.*|)",
                       destination, groups)) {
        *remote = xasprintf(":azureblob,account='%.*s':%.*s%.*s", GROUP(2), GROUP(1), GROUP(3));
    } else if (matches("rclone:(:?[^:/]+:.*)", destination, groups)) {
        *remote = xasprintf("%.*s", GROUP(1));
    } else {
        return FAIL(error, -EINVAL,
                    "use local, hdfs://HOST:PORT/PATH, "
                    "abfss://CONTAINER@ACCOUNT.dfs.core.windows.net/PATH or rclone:REMOTE:PATH");
    }
    return 0;
}
