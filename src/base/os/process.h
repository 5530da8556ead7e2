/* Child processes, started with no shell. */
#pragma once

#include <sys/types.h>

#include "base/buffer.h"
#include "base/error.h"

struct process_options {
    const char *const *arguments;   /* ends with NULL; the first is searched on PATH */
    const char *const *environment; /* NAME=value settings to add, ending with NULL; or NULL */
    int output;                     /* takes standard output and error; -1 leaves them */
    bool ends_with_thread;          /* killed when the thread that starts it ends */
    int passed[2];                  /* become its descriptors 3 and 4, unless they are 0 */
    bool (*inherits)(const char *setting); /* which of our own it gets; NULL for all */
};

struct process {
    pid_t pid;  /* also its process group */
    int exited; /* readable once it has ended */
};

/* Where `program` is; NULL if it cannot be run. */
char *process_find(const char *program);
int process_start(const struct process_options *options, struct process *process,
                  struct error *error);
/* Waits up to `timeout`, and leaves the process to be reaped. */
bool process_has_ended(const struct process *process, int timeout);
/* Waits for its end and reaps it: 0 if it succeeded. At `deadline`, which is monotonic or NEVER, it
 * is killed instead, with ETIMEDOUT. Once `interrupt` is readable, unless that is -1, the result is
 * EAGAIN, and it is left running. */
int process_wait(struct process *process, int64_t deadline, int interrupt, struct error *error);
/* Kills its group and reaps it. */
void process_kill(struct process *process);
/* Runs a short command and collects what it prints. It is killed after half a minute. */
int process_run(struct process_options options, struct buffer *output, struct error *error);

/* Calls `run` in a copy of this process, which must have one thread, and exits with its result. */
int process_start_function(int (*run)(void *argument), void *argument, struct process *process,
                           struct error *error);
/* A user's command, with `path` as its last argument. */
struct user_command {
    const struct strings *words;
    const char *path;
    int stop; /* once this is readable, it has a second to end */
    /* Asked now and then, so that a reload reaches it: how long it may run in all, 0 for no limit,
     * or a negative number if it is no longer wanted. */
    int64_t (*timeout)(void *context);
    void *context;
};

/* 0 if it succeeded. It ends with the calling thread, or it could run beside the one that the next
 * server starts. */
int process_run_command(const struct user_command *command, struct error *error);

/* The process below whose /proc/PID/fd a child can open this one's descriptors: itself, unless one
 * is set that shares them. One that has acted as a user is closed to all without CAP_SYS_PTRACE. */
pid_t process_descriptor_holder(void);
void process_set_descriptor_holder(pid_t holder);
