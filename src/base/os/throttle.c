#include "base/os/throttle.h"

#include <linux/futex.h>
#include <linux/userfaultfd.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/os/files.h"

#include "base/fatal.h"
#include "base/os/log.h"
#include "base/os/thread.h"

enum { PATIENCE_NS = 500000000, LONGEST_HOLD_SECONDS = 3, STACK_SIZE = 65536 };

/* The C library's clone under its other name, since sanitizers take the usual one for a fork. */
extern int clone_process(int (*run)(void *), void *stack, int flags, void *argument,
                         ...) __asm__("__clone");

/* The two processes borrow a thread's local storage, so they make nothing but system calls. */
#define BARE __attribute__((no_sanitize("address", "thread", "undefined")))

struct throttle {
    atomic_uint references; /* the caller's and the thread's */
    int file, faults;
    void *page;
    size_t page_size;
    volatile uint32_t beats; /* a futex, which the caller raises */
    volatile bool released, lapsed;
    char *stacks;
};

static void let_go(struct throttle *throttle)
{
    if (--throttle->references > 0)
        return;
    if (throttle->page != MAP_FAILED)
        (void)munmap(throttle->page, throttle->page_size); /* fails only for a wrong address */
    close_fd(&throttle->faults);
    close_fd(&throttle->file);
    free(throttle->stacks);
    free(throttle);
}

BARE static int hold(void *argument)
{
    const struct throttle *throttle = argument;
    (void)syscall(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL); /* fails only for a wrong signal */
    /* A suspend freezes the guard, and then waits for this write and those behind it to end. Only
     * the kernel can end it then. Where it has no timer to give, a suspend may fail. */
    static const struct sigevent end = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    static const struct itimerspec longest = {.it_value.tv_sec = LONGEST_HOLD_SECONDS};
    int timer = 0;
    if (syscall(SYS_timer_create, CLOCK_MONOTONIC, &end, &timer) == 0)
        (void)syscall(SYS_timer_settime, timer, 0, &longest, NULL);
    struct iovec byte = {throttle->page, 1};
    return syscall(SYS_pwritev, throttle->file, &byte, 1L, 0L, 0L) > 0;
}

BARE static bool end_write(const struct throttle *throttle)
{
    struct uffdio_range range = {(uintptr_t)throttle->page, throttle->page_size};
    /* In this order, so that the write fails instead of storing a zero. */
    return syscall(SYS_mprotect, throttle->page, throttle->page_size, PROT_NONE) == 0 &&
           syscall(SYS_ioctl, throttle->faults, UFFDIO_WAKE, &range) == 0;
}

/* A copy of any other would keep a lock or a lease alive. */
BARE static bool keep_descriptors(int one, int other)
{
    int low = one < other ? one : other;
    int high = one < other ? other : one;
    return (low == 0 || syscall(SYS_close_range, 0, low - 1, 0) == 0) &&
           (high == low + 1 || syscall(SYS_close_range, low + 1, high - 1, 0) == 0) &&
           syscall(SYS_close_range, high + 1, ~0U, 0) == 0;
}

BARE static int guard(void *argument)
{
    static const struct timespec patience = {.tv_nsec = PATIENCE_NS};
    static const struct sched_param priority = {.sched_priority = 1};
    struct throttle *throttle = argument;
    /* Out of reach of a terminal's stop signal. */
    if (syscall(SYS_setpgid, 0, 0) < 0 || !keep_descriptors(throttle->file, throttle->faults))
        return 1;
    /* A writer takes the lock again and again until the one who waits for it gets a processor.
     * Where this is refused, a few more writes get through. */
    (void)syscall(SYS_sched_setscheduler, 0, SCHED_FIFO, &priority);
    int holder =
        clone_process(hold, throttle->stacks + STACK_SIZE, CLONE_VM | CLONE_FILES, throttle);
    if (holder < 0)
        return 1;
    for (uint32_t heard = throttle->beats; !throttle->released; heard = throttle->beats) {
        (void)syscall(SYS_futex, &throttle->beats, FUTEX_WAIT_PRIVATE, heard, &patience);
        if (throttle->beats == heard)
            break;
    }
    throttle->lapsed = true;
    return !end_write(throttle) || syscall(SYS_wait4, holder, NULL, __WALL, NULL) < 0;
}

static void *supervise(void *argument)
{
    static struct log_limit failures;
    struct throttle *throttle = argument;
    int status = 0;
    int process =
        clone_process(guard, throttle->stacks + (size_t)2 * STACK_SIZE, CLONE_VM, throttle);
    if (process < 0 || TEMP_FAILURE_RETRY(waitpid(process, &status, __WALL)) < 0 || status != 0)
        log_limited(&failures, "cannot run the processes that hold up a fast writer");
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
    *made = (struct throttle){.references = 2,
                              .file = fd,
                              .faults = -1,
                              .page_size = (size_t)getpagesize(),
                              .stacks = xreallocarray(NULL, 2, STACK_SIZE)};
    pthread_t thread = 0;
    int result = withhold_page(made);
    if (result < 0 || (result = thread_try_start(&thread, "throttle", supervise, made)) < 0) {
        made->references = 1;
        let_go(made);
        return result;
    }
    thread_detach(thread);
    *throttle = made;
    return 0;
}

BARE bool throttle_extend(struct throttle *throttle)
{
    throttle->beats++;
    /* Fails only for a wrong address. */
    (void)syscall(SYS_futex, &throttle->beats, FUTEX_WAKE_PRIVATE, 1);
    return !throttle->lapsed;
}

void throttle_release(struct throttle *throttle)
{
    if (!end_write(throttle))
        log_fatal("cannot end the write that holds up a journal");
    throttle->released = true;
    (void)throttle_extend(throttle);
    let_go(throttle);
}
