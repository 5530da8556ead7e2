/* What the keeper and its server both know. They may be of different releases, so a change here
 * raises ESTATE_VERSION, unless it only adds a field at the end for which zero is right. */
#pragma once

#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>

#include "os/estate.h"
#include "util/error.h"

/* Tells a program that a keeper has turned into it, and names the estate's descriptor. */
#define ESTATE_VARIABLE "SETTLEFS_ESTATE"

enum phase {
    PHASE_STARTING,   /* nothing is mounted, and a server that ends is the last */
    PHASE_MOUNTED,    /* a new server takes over */
    PHASE_UNMOUNTING, /* a new server only finishes the sink's files */
    PHASE_FINISHED,   /* `status` is the outcome */
};

/* The value of NEWS_SIGNAL, from the server to the keeper. */
enum news { NEWS_SERVING, NEWS_RELOADING, NEWS_RELOADED, NEWS_STOPPING };
#define NEWS_SIGNAL SIGRTMIN

enum upgrade {
    UPGRADE_NONE,
    UPGRADE_ASKED, /* once the server has gone, the keeper turns into `program` */
    UPGRADE_TRIAL, /* it has, and no server of that program has served yet */
};

struct pact {
    _Atomic int32_t phase, upgrade, status;
    atomic_bool ending;       /* the mount is to end */
    atomic_bool reload_asked; /* and no server has begun to */
    atomic_bool serving;      /* the present server is, or has been */
    bool in_background;
    int32_t estate, keeper;
    int32_t old_program; /* to go back to from a trial; or -1 */
    int32_t oom_score;   /* the adjustment that the mount was started with */
    int64_t restarts, restart_time;
    char restart_cause[1280];
    bool upgrade_failed; /* the last one did, for `upgrade_failure` */
    char upgrade_failure[1280];
    char failure[1024]; /* why the present server gave up, if it has said */
    char program[PATH_MAX];
    char mountpoint[PATH_MAX];
    bool server_quit; /* the last one exited, and did not say why */
};
