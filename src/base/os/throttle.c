#include "base/os/throttle.h"

#include <linux/userfaultfd.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/os/files.h"

#include "base/fatal.h"
#include "base/os/thread.h"

struct throttle {
    atomic_uint references; /* the caller's and the thread's */
    int file, faults;
    void *page;
    size_t page_size;
};

static void let_go(struct throttle *throttle)
{
    if (--throttle->references > 0)
        return;
    if (throttle->page != MAP_FAILED)
        (void)munmap(throttle->page, throttle->page_size); /* fails only for a wrong address */
    close_fd(&throttle->faults);
    close_fd(&throttle->file);
    free(throttle);
}

static void *hold(void *argument)
{
    struct throttle *throttle = argument;
    ssize_t written = pwrite(throttle->file, throttle->page, 1, 0);
    ASSERT(written <= 0);
    close_fd(&throttle->file);
    let_go(throttle);
    return NULL;
}

static int withhold_page(struct throttle *throttle)
{
    throttle->page = mmap(NULL, throttle->page_size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (throttle->page == MAP_FAILED)
        return last_error();
    throttle->faults = checked_fd((int)syscall(SYS_userfaultfd, O_CLOEXEC));
    if (throttle->faults < 0)
        return throttle->faults;
    struct uffdio_api api = {.api = UFFD_API};
    struct uffdio_register range = {.range = {(uintptr_t)throttle->page, throttle->page_size},
                                    .mode = UFFDIO_REGISTER_MODE_MISSING};
    if (ioctl(throttle->faults, UFFDIO_API, &api) < 0)
        return last_error();
    return checked(ioctl(throttle->faults, UFFDIO_REGISTER, &range));
}

int throttle_apply(int fd, struct throttle **throttle)
{
    struct throttle *made = NEW(struct throttle);
    *made = (struct throttle){
        .references = 2, .file = fd, .faults = -1, .page_size = (size_t)getpagesize()};
    pthread_t thread = 0;
    int result = withhold_page(made);
    if (result < 0 || (result = thread_try_start(&thread, "throttle", hold, made)) < 0) {
        made->references = 1;
        let_go(made);
        return result;
    }
    thread_detach(thread);
    *throttle = made;
    return 0;
}

void throttle_release(struct throttle *throttle)
{
    /* First, so that the write fails instead of storing a zero. */
    if (mprotect(throttle->page, throttle->page_size, PROT_NONE) < 0)
        log_fatal("cannot protect a page");
    /* Closing would not do: a child between fork and exec has the descriptor too. */
    struct uffdio_range range = {(uintptr_t)throttle->page, throttle->page_size};
    if (ioctl(throttle->faults, UFFDIO_WAKE, &range) < 0)
        log_fatal("cannot wake a thread");
    let_go(throttle);
}
