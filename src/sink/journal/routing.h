/* A journal as this folder sees it, and the way of its bytes. Calls go from journals.c to monitor.c
 * to routing.c. */
#pragma once

#include "base/os/jobs.h"
#include "base/os/log.h"
#include "base/os/thread.h"
#include "base/units.h"
#include "sink/journal/journals.h"

#define THROTTLE_AT (52 * MIB) /* it takes a few milliseconds to bite */
#define RACING_AT MIB
#define JOURNAL_BLOCK_SIZE MIB

enum { RACE_MS = 200 };

/* Someone waits until a journal is routed this far. */
struct route_wait {
    struct wait_group *wait_group;
    int64_t until;
};

struct journal {
    struct journals *journals;
    struct writer *writer;
    struct journal_file *file; /* the writer's */
    char *name;                /* in the sink */
    uint64_t sink_file;
    uid_t user;
    bool charged;
    struct job routing, freeing, checking;
    struct whole_file *copy; /* the routing job's: of what is not cut into records */
    /* The rest is under the lock. */
    struct list_link link;
    pid_t opener;
    struct strings areas;
    bool orphan, closed;
    bool undecided;      /* whether it is a whole file */
    bool may_be_members; /* it is one so far, but that may change as it grows */
    int64_t limit;       /* what lies beyond is not cut into records */
    char *cause;         /* for setting that aside; it stays as it is from the close on */
    int64_t size, sampled_at;
    int64_t grown_at;      /* monotonic */
    int64_t size_at_check; /* the last */
    int64_t seen;          /* by its writer */
    int64_t block_size;
    ARRAY(struct arrival) arrivals;
    ARRAY(struct route_wait) waits;
    bool queued, ended;
    bool owes_check;       /* `checking` is queued or running */
    bool is_checking;      /* by that job or by routing */
    int64_t freeing_until; /* 0 unless that is under way */
    int failure;
    /* It is sampled each tick while it is active, and otherwise watched. */
    bool active;
    unsigned quiet_ticks;
    int watch;
    struct throttle *throttle, *old_throttle;
    int64_t throttled_at;                     /* monotonic */
    int64_t stalled_since, gap_at, gap_until; /* likewise; see leaves_gap */
    int64_t racing_until; /* likewise: its size is looked at between the ticks too */
    int64_t least_lag;    /* what its writer is not held up for: it came while nothing was routed */
    /* Of a file in the sink underneath. */
    bool needs_look;         /* though it has not grown */
    bool is_due, is_retired; /* it has been quiet for long enough; it has lost its name for that */
    int64_t expires;         /* when it will be due, or NEVER */
    int64_t routed_at;       /* monotonic */
    bool has_news;           /* the next two are yet to be given to its writer */
    struct owner owner;
    struct buffer attributes;
};

struct journals {
    const struct streams *streams;
    const struct routes_options *parts;
    struct journal_folders folders;
    struct allowance *allowance;
    struct jobs *jobs, *freeing_jobs; /* apart, since freeing and checking wait for a throttle */
    struct log_limit failures;
    atomic_size_t count;
    int wakeup;
    struct mutex lock; /* never held together with a writer's */
    struct list list;
    bool running, has_monitor, lacks_throttles;
    pthread_t monitor;
    int inotify;
    int64_t horizon;
    struct alarm expiry;
};

/* Where its records end, as far as is known. */
int64_t journal_goal(const struct journal *journal);
void journal_expire_in(struct journal *journal, int64_t delay);
void journal_release_throttle(struct journal *journal);
/* Tells the outputs from when on records may still come. */
void journals_renew_horizon(struct journals *journals);
void ending_begin(struct journal *journal, const char *cause);
void ending_resume(struct journal *journal);
void ending_resume_without_file(const struct journals *journals, const struct writer *writer,
                                bool was_removed);
bool journal_has_work(const struct journal *journal);
void journal_enqueue(struct journal *journal);
/* Samples it, and has it routed if there is anything to do. */
void journal_poll(struct journal *journal);
/* Takes it out of the list, wakes those who wait, and frees it. Without the lock. */
void journal_drop(struct journal *journal);
/* For the calling thread. Where this is refused, timing is as good as the machine is idle. */
void set_real_time(bool on);
enum job_result journal_run_freeing(struct job *job);
/* Has its bytes looked at for synchronous writes if they run ahead of that, at this size. */
void journal_consider_checking(struct journal *journal, int64_t size);
enum job_result journal_run_checking(struct job *job);
void journal_free_underneath(struct journal *journal);
void journals_ring_expiry(struct alarm *alarm);
enum job_result journal_route_some(struct job *job);
