#include "base/os/crash.h"

#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fatal.h"

enum { STACK_SIZE = 256 * 1024 };

static const int fatal_signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS};
static struct sigaction earlier[NSIG];
static bool watching;
static pthread_key_t stack_key;
static _Thread_local struct crash_mark *volatile innermost;
static _Thread_local bool thread_is_ready;

static void blame(void)
{
    struct crash_mark *mark = innermost;
    innermost = NULL;
    for (; mark; mark = mark->outer)
        ++*mark->crashes;
}

static void handle(int number, siginfo_t *details, void *context UNUSED)
{
    bool is_fault = details->si_code > 0;
    if (is_fault || details->si_pid == getpid())
        blame();
    (void)sigaction(number, &earlier[number], NULL);
    /* These come again by themselves, with their address, for a core dump or a sanitizer. */
    if (!is_fault || (number != SIGSEGV && number != SIGBUS))
        (void)raise(number);
}

static void free_stack(void *stack)
{
    if (sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL) == 0)
        (void)munmap(stack, STACK_SIZE);
}

void crash_watch(void)
{
    const struct sigaction action = {.sa_sigaction = handle, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    watching = atexit(blame) == 0 && pthread_key_create(&stack_key, free_stack) == 0;
    for (size_t i = 0; i < COUNT_OF(fatal_signals); i++)
        watching &= sigaction(fatal_signals[i], &action, &earlier[fatal_signals[i]]) == 0;
    if (!watching)
        log_fatal("cannot watch for crashes");
}

/* A fault whose signal is blocked runs no handler, and nor does one with no stack left. */
static void prepare_thread(void)
{
    sigset_t fatal;
    stack_t stack;
    thread_is_ready = true;
    (void)sigemptyset(&fatal); /* these fail only for a wrong argument */
    for (size_t i = 0; i < COUNT_OF(fatal_signals); i++)
        (void)sigaddset(&fatal, fatal_signals[i]);
    (void)pthread_sigmask(SIG_UNBLOCK, &fatal, NULL);
    if (sigaltstack(NULL, &stack) < 0 || !(stack.ss_flags & SS_DISABLE))
        return;
    stack = (stack_t){.ss_size = STACK_SIZE,
                      .ss_sp = mmap(NULL, STACK_SIZE, PROT_READ | PROT_WRITE,
                                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0)};
    if (stack.ss_sp == MAP_FAILED || sigaltstack(&stack, NULL) < 0 ||
        pthread_setspecific(stack_key, stack.ss_sp) != 0)
        log_fatal("out of memory");
}

void crash_mark(struct crash_mark *mark, atomic_uint *crashes)
{
    if (watching && !thread_is_ready)
        prepare_thread();
    *mark = (struct crash_mark){crashes, innermost};
    atomic_signal_fence(memory_order_seq_cst);
    innermost = mark;
}

void crash_unmark(struct crash_mark *mark)
{
    innermost = mark->outer;
}
