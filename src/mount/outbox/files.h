/* The inside of one outbox. */
#pragma once

#include "mount/common/vfs.h"

/* The area of the consumer with this number. */
struct area outbox_area(int consumer);
