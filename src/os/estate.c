#include "os/estate.h"

#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

#include "os/files.h"
#include "util/assert.h"
#include "util/fatal.h"

#define REGION_SIZE (INT64_C(64) << 30)

enum { MOST_REGIONS = 64 };

static int estate = -1;
static bool is_inherited;
static ARRAY(int) claimed;

int estate_create(void)
{
    AUTO_CLOSE int fd = checked_fd(memfd_create("settlefs-estate", MFD_CLOEXEC));
    if (fd < 0)
        return fd;
    return ftruncate(fd, MOST_REGIONS * REGION_SIZE) < 0 ? last_error() : take_fd(&fd);
}

void estate_use(int fd, bool inherited)
{
    estate = fd;
    is_inherited = inherited;
}

bool estate_is_inherited(void)
{
    return is_inherited;
}

void *estate_map(enum region region, size_t size)
{
    ASSERT(size <= REGION_SIZE);
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_NORESERVE | (estate < 0 ? MAP_ANONYMOUS : 0), estate,
                        estate < 0 ? 0 : region * REGION_SIZE);
    if (memory == MAP_FAILED)
        log_fatal(error_text(last_error()));
    /* A core dump would have to read every page, and keep the next server waiting. */
    (void)madvise(memory, size, MADV_DONTDUMP);
    return memory;
}

void estate_unmap(void *memory, size_t size)
{
    (void)munmap(memory, size); /* fails only for a wrong address */
}

void estate_discard(void *memory, size_t size)
{
    size_t page = (size_t)getpagesize();
    size_t skipped = -(uintptr_t)memory % page;
    if (size >= skipped + page) /* a failure only keeps the memory */
        (void)madvise((char *)memory + skipped, (size - skipped) / page * page, MADV_REMOVE);
}

void estate_claim(int fd)
{
    if (fd >= 0)
        ARRAY_PUSH(&claimed, fd);
}

static int by_number(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

int estate_close_unclaimed(void)
{
    AUTO_CLOSEDIR DIR *listing = opendir("/proc/self/fd");
    if (!listing)
        return last_error();
    estate_claim(estate);
    estate_claim(dirfd(listing));
    qsort(claimed.items, claimed.count, sizeof(int), by_number);
    errno = 0;
    for (const struct dirent *entry; (entry = readdir(listing)); errno = 0) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (fd > STDERR_FILENO && !bsearch(&fd, claimed.items, claimed.count, sizeof fd, by_number))
            close_fd(&fd);
    }
    int result = -errno;
    free(claimed.items);
    memset(&claimed, 0, sizeof claimed);
    return result;
}
