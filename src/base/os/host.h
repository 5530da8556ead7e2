/* The name of this machine. */
#pragma once

#include <limits.h>

struct host_name {
    char text[HOST_NAME_MAX + 1];
};

/* Empty if it cannot be told. */
struct host_name host_name(void);
