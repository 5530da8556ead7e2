#include "state/shared_state.h"

#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/assert.h"
#include "base/fatal.h"
#include "base/os/files.h"

enum { MOST_REGIONS = 64 };

static int shared_fd = -1;
static bool is_inherited;
static ARRAY(int) claimed;

int shared_state_create(void)
{
    AUTO_CLOSE int fd = checked_fd(memfd_create("settlefs-shared", MFD_CLOEXEC));
    if (fd < 0)
        return fd;
    return ftruncate(fd, MOST_REGIONS * REGION_SPACING) < 0 ? last_error() : take_fd(&fd);
}

void shared_state_use(int fd, bool inherited)
{
    shared_fd = fd;
    is_inherited = inherited;
}

bool shared_state_is_inherited(void)
{
    return is_inherited;
}

void *shared_state_map(enum region region, size_t size)
{
    ASSERT(size <= REGION_SPACING);
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_NORESERVE | (shared_fd < 0 ? MAP_ANONYMOUS : 0), shared_fd,
                        shared_fd < 0 ? 0 : region * REGION_SPACING);
    if (memory == MAP_FAILED)
        log_fatal(error_text(last_error()));
    /* A core dump would have to read every page, and keep the next server waiting. */
    (void)madvise(memory, size, MADV_DONTDUMP);
    return memory;
}

void shared_state_unmap(void *memory, size_t size)
{
    (void)munmap(memory, size); /* fails only for a wrong address */
}

void shared_state_discard(void *memory, size_t size)
{
    size_t page = (size_t)getpagesize();
    size_t skipped = -(uintptr_t)memory % page;
    if (size >= skipped + page) /* a failure only keeps the memory */
        (void)madvise((char *)memory + skipped, (size - skipped) / page * page, MADV_REMOVE);
}

void shared_state_claim(int fd)
{
    if (fd >= 0)
        ARRAY_PUSH(&claimed, fd);
}

static int by_number(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

int shared_state_close_unclaimed(void)
{
    AUTO_CLOSEDIR DIR *listing = opendir("/proc/self/fd");
    if (!listing)
        return last_error();
    shared_state_claim(shared_fd);
    shared_state_claim(dirfd(listing));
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
