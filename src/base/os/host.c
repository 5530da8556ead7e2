#include "base/os/host.h"

#include <unistd.h>

struct host_name host_name(void)
{
    struct host_name name = {""};
    if (gethostname(name.text, sizeof name.text - 1) < 0)
        name.text[0] = '\0';
    return name;
}
