#include "os/brake.h"

#include <linux/userfaultfd.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/files.h"

#include "os/thread.h"
#include "util/fatal.h"

struct brake {
    atomic_uint references; /* the caller's and the thread's */
    int file, faults;
    void *page;
    size_t page_size;
};

static void let_go(struct brake *brake)
{
    if (--brake->references > 0)
        return;
    if (brake->page != MAP_FAILED)
        (void)munmap(brake->page, brake->page_size); /* fails only for a wrong address */
    close_fd(&brake->faults);
    close_fd(&brake->file);
    free(brake);
}

static void *hold(void *argument)
{
    struct brake *brake = argument;
    ssize_t written = pwrite(brake->file, brake->page, 1, 0);
    ASSERT(written <= 0);
    close_fd(&brake->file);
    let_go(brake);
    return NULL;
}

static int withhold_page(struct brake *brake)
{
    brake->page = mmap(NULL, brake->page_size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (brake->page == MAP_FAILED)
        return last_error();
    brake->faults = checked_fd((int)syscall(SYS_userfaultfd, O_CLOEXEC));
    if (brake->faults < 0)
        return brake->faults;
    struct uffdio_api api = {.api = UFFD_API};
    struct uffdio_register range = {.range = {(uintptr_t)brake->page, brake->page_size},
                                    .mode = UFFDIO_REGISTER_MODE_MISSING};
    if (ioctl(brake->faults, UFFDIO_API, &api) < 0)
        return last_error();
    return checked(ioctl(brake->faults, UFFDIO_REGISTER, &range));
}

int brake_apply(int fd, struct brake **brake)
{
    struct brake *made = NEW(struct brake);
    *made = (struct brake){
        .references = 2, .file = fd, .faults = -1, .page_size = (size_t)getpagesize()};
    pthread_t thread = 0;
    int result = withhold_page(made);
    if (result < 0 || (result = thread_try_start(&thread, "brake", hold, made)) < 0) {
        made->references = 1;
        let_go(made);
        return result;
    }
    thread_detach(thread);
    *brake = made;
    return 0;
}

void brake_release(struct brake *brake)
{
    /* First, so that the write fails instead of storing a zero. */
    if (mprotect(brake->page, brake->page_size, PROT_NONE) < 0)
        log_fatal("cannot protect a page");
    /* Closing would not do: a child between fork and exec has the descriptor too. */
    struct uffdio_range range = {(uintptr_t)brake->page, brake->page_size};
    if (ioctl(brake->faults, UFFDIO_WAKE, &range) < 0)
        log_fatal("cannot wake a thread");
    let_go(brake);
}
