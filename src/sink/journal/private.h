/* Journals as this folder sees them, and no other. Its files call in this order: recovery.c,
 * journals.c, sentry.c, pump.c, ending.c, arrivals.c, homes.c. */
#pragma once

#include "os/allowance.h"
#include "os/log.h"
#include "os/thread.h"
#include "os/work_queue.h"
#include "sink/journal/journals.h"
#include "sink/stream/whole.h"
#include "util/units.h"
#include "util/vigil.h"

#define JOURNAL_BLOCK_SIZE MIB

/* The bytes before `end`, and after those of the arrival before, had been written by `time`. */
struct arrival {
    int64_t end, time;
};

/* Someone waits until a journal is routed this far. */
struct stake {
    struct vigil *vigil;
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
    struct work work, freeing;
    struct whole *copy; /* the pump's: of what is not cut into records */
    /* The rest is under the lock. */
    struct list_link link;
    pid_t opener;
    struct strings areas;
    bool orphan, closed;
    bool undecided; /* whether it is a whole file */
    int64_t limit;  /* what lies beyond is not cut into records */
    char *cause;    /* for setting that aside; it stays as it is from the close on */
    int64_t size, sampled_at;
    int64_t seen; /* by its writer */
    int64_t block_size;
    ARRAY(struct arrival) arrivals;
    ARRAY(struct stake) stakes;
    bool queued, ended;
    int64_t freeing_until; /* 0 unless that is under way */
    int failure;
    int64_t retry_at; /* monotonic */
    /* It is sampled each tick while it is lively, and otherwise watched. */
    bool lively;
    unsigned quiet_ticks;
    int watch;
    struct brake *brake, *old_brake;
    int64_t braked_at; /* monotonic */
    int64_t least_lag; /* what its writer is not held up for: it came while nothing was routed */
};

enum home { HOME_STATE, HOME_SOURCE, HOME_COUNT };

struct journals {
    const struct streams *streams;
    const struct routes_options *parts;
    struct journal_folder homes[HOME_COUNT];
    struct allowance *allowance;
    struct work_queue *pumps;
    struct log_limit failures;
    atomic_size_t count;
    int wakeup;
    pthread_mutex_t lock; /* never held together with a writer's */
    struct list list;
    bool running, has_sentry, lacks_brakes;
    pthread_t sentry;
    int inotify;
    int64_t horizon;
};

/* homes.c */
/* For a new journal, on the disk of its output. */
int homes_choose(const struct journals *journals, const char *path, struct journal_folder *folder);
NEVER_NULL char *homes_name(const struct journals *journals, uint64_t number);
/* Removes the one in the source if it is empty. */
void homes_tidy(const struct journals *journals);

/* arrivals.c. All need the lock. */
/* Notes what has been written since the last time, and whether an orphan has been closed. */
void journal_sample(struct journal *journal);
/* Where its records end, as far as is known. */
int64_t journal_goal(const struct journal *journal);
/* Notes that its writer has come this far. */
void journal_advance(struct journal *journal, int64_t seen);
/* Holds its writer up while it is too far ahead, and lets it go. */
void journal_regulate(struct journal *journal);
void journal_release_brake(struct journal *journal);
/* Tells the outputs from when on records may still come. */
void journals_renew_horizon(struct journals *journals);

/* ending.c */
/* Its writer has closed it. Needs the lock. */
void ending_begin(struct journal *journal, const char *cause);
/* For the pump, once it is closed and its records are routed. May be tried again. */
int ending_finish(struct journal *journal, int64_t size);
/* Before it is freed, finished or not. */
void ending_forget(struct journal *journal);
/* Both go on from where the last server was. */
void ending_resume(struct journal *journal);
void ending_resume_without_file(const struct journals *journals, const struct writer *writer,
                                bool was_removed);

/* pump.c */
void pump_prepare(struct journal *journal);
/* Samples it, and has it routed if there is anything to do. Needs the lock. */
void pump_stir(struct journal *journal);
/* Takes it out of the list, wakes those who wait, and frees it. */
void journal_drop(struct journal *journal);

/* sentry.c */
/* Has it sampled from now on. Needs the lock. */
void sentry_alert(struct journal *journal);
void sentry_stop(struct journals *journals);

/* journals.c */
NEVER_NULL struct journal *journal_allocate(struct journals *journals, struct writer *writer,
                                            struct journal_file *file);
void journal_enlist(struct journal *journal);
