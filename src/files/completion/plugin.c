#include "files/completion/plugin.h"

#include <dlfcn.h>
#include <unistd.h>

#include "base/os/files.h"
#include "base/os/log.h"
#include "base/text.h"

char *plugin_locate(const char *name, const struct config *config)
{
    if (!strchr(name, '/') && !text_ends_with(name, ".so"))
        return xasprintf("%s/%s.so", PLUGIN_DIR, name);
    char *path = config_path(config, name);
    const char *below = config->mountpoint ? path_below(config->mountpoint, path) : NULL;
    if (below) {
        char *direct = path_join(fd_path(config->source).text, below);
        free(path);
        path = direct;
    }
    if (strchr(name, '/') || access(path, F_OK) == 0)
        return path;
    free(path);
    return path_join(PLUGIN_DIR, name);
}

static int adopt(const struct settlefs_strategy *found, const char *path,
                 struct settlefs_strategy *strategy, struct error *error)
{
    if (!found)
        return FAIL(error, -ENOEXEC,
                    "%s is not a settlefs plug-in: it lacks SETTLEFS_STRATEGY(...)", path);
    if (found->api_version < 1 || found->api_version > SETTLEFS_API_VERSION)
        return FAIL(error, -ENOEXEC,
                    "the plug-in %s was built for version %u of the strategy interface, and this "
                    "settlefs has version %d; rebuild it, or upgrade settlefs",
                    path, found->api_version, SETTLEFS_API_VERSION);
    /* An older plug-in's struct is shorter, and what it lacks stays NULL. */
    *strategy = (struct settlefs_strategy){0};
    memcpy(strategy, found, MIN(found->size, sizeof *strategy));
    if (!strategy->name || !strategy->should_complete)
        return FAIL(error, -ENOEXEC, "the plug-in %s must set name and should_complete", path);
    return 0;
}

int plugin_load(const char *path, struct settlefs_strategy *strategy, void **library,
                struct error *error)
{
    if (access(path, R_OK) < 0)
        return FAIL_CODE(error, last_error(), "cannot load the plug-in %s", path);
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!handle)
        return FAIL(error, -ENOEXEC, "cannot load the plug-in: %s", dlerror());
    int result = adopt(dlsym(handle, "settlefs_plugin"), path, strategy, error);
    if (result < 0)
        plugin_unload(handle);
    else
        *library = handle;
    return result;
}

void plugin_unload(void *library)
{
    if (library && dlclose(library) != 0)
        log_warning("cannot unload a plug-in: %s", dlerror());
}
