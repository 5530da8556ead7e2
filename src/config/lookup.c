#include "config/lookup.h"

#include <pwd.h>

#include "base/os/process.h"
#include "base/text.h"

uid_t config_user(const struct config *config, const struct settings *settings, enum key key,
                  const char *name, struct report *report)
{
    char storage[4096];
    struct passwd entry;
    struct passwd *user = NULL;
    char *end = NULL;
    unsigned long long number = strtoull(name, &end, 10);
    if (is_digit(name[0]) && !*end && number < UINT32_MAX)
        return (uid_t)number;
    if (getpwnam_r(name, &entry, storage, sizeof storage, &user) == 0 && user)
        return user->pw_uid;
    if (!config->mountpoint)
        settings_complain(settings, key, &report->errors,
                          "there is no user \"%s\"; give user names or numbers", name);
    return (uid_t)-1;
}

struct strings config_command(const struct config *config, const struct settings *settings,
                              enum key key, struct report *report)
{
    struct strings command = {0};
    const struct strings *words = &settings_value(settings, key)->list;
    if (words->count == 0)
        return command;
    const char *name = words->items[0];
    AUTO_FREE char *wanted = strchr(name, '/') ? config_path(config, name) : xstrdup(name);
    AUTO_FREE char *program = config->mountpoint ? xstrdup(wanted) : process_find(wanted);
    if (!program)
        settings_complain(
            settings, key, &report->errors, "\"%s\" was not found, or cannot be run%s", wanted,
            strchr(name, ' ') ? "; there is no shell, so write [\"program\", \"argument\"]" : "");
    for (size_t i = 0; program && i < words->count; i++)
        strings_add(&command, i == 0 ? program : words->items[i]);
    return command;
}
