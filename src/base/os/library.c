#include "base/os/library.h"

#include <dlfcn.h>
#include <string.h>

int library_load(const char *file, const struct library_function *functions, size_t count,
                 struct error *error)
{
    void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return FAIL(error, -ELIBACC, "%s", dlerror());
    for (size_t i = 0; i < count; i++) {
        void *address = dlsym(library, functions[i].name);
        if (!address) {
            (void)dlclose(library);
            return FAIL(error, -ELIBBAD, "%s has no function %s", file, functions[i].name);
        }
        memcpy(functions[i].slot, (const void *)&address, sizeof address);
    }
    return 0;
}
