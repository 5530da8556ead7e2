#include "base/time/uuid.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/os/log.h"
#include "base/text.h"
#include "base/time/clock.h"

enum { COUNTER_BITS = 12 };

int64_t uuid_serial_at(int64_t time)
{
    return time * (1 << COUNTER_BITS);
}

int64_t uuid_next_serial(int64_t previous)
{
    return MAX(previous + 1, uuid_serial_at(real_ms()));
}

int64_t uuid_serial_time(int64_t serial)
{
    return serial / (1 << COUNTER_BITS);
}

struct uuid uuid_make(int64_t serial)
{
    uint64_t time = (uint64_t)serial >> COUNTER_BITS;
    uint64_t random = 0;
    random_bytes(&random, sizeof random);
    struct uuid uuid;
    text_format(uuid.text, sizeof uuid.text,
                "%08" PRIx64 "-%04" PRIx64 "-7%03" PRIx64 "-%04" PRIx64 "-%012" PRIx64, time >> 16,
                time & 0xffff, (uint64_t)serial & 0xfff, 0x8000 | random >> 50,
                random & UINT64_C(0xffffffffffff));
    return uuid;
}

void random_bytes(void *bytes, size_t size)
{
    if (getentropy(bytes, size) < 0)
        log_fatal("the kernel gives no random numbers");
}
