/* Every mutex, in the one order in which a thread may take them: while it holds one, only those
 * further down. The bus calls listeners under its publisher's locks, so theirs come late. */
#pragma once

enum lock_rank {
    LOCK_UNSET, /* of a mutex that was never initialised */

    /* Held for the whole of a long task. */
    LOCK_RELOAD, /* also for a restart */
    LOCK_REPLAY,
    LOCK_ALARMS, /* while they ring */
    LOCK_TIMEOUTS_RUN,
    LOCK_RETENTION_SWEEP,
    LOCK_RETENTION_TAKE,
    LOCK_VISITING, /* of a followed log */
    LOCK_STATE_COUNTS,

    /* A request of the kernel. */
    LOCK_LISTING,
    LOCK_LEAVING_VIEW,
    LOCK_RENAMING,
    LOCK_FILE_LOCKS,
    LOCK_VIEW_OPENS,

    /* A write to the sink, and its tables. */
    LOCK_UNDERNEATH,
    LOCK_ENTRY,
    LOCK_ENTRIES,
    LOCK_WRITER,
    LOCK_OUTPUT_SYNC,
    LOCK_JOURNALS,
    LOCK_BACKLOG,
    LOCK_TIMEOUTS,
    LOCK_CONTRIBUTIONS,
    LOCK_PARTITIONS,
    LOCK_MARKERS,
    LOCK_HOST_BARRIER,
    LOCK_CLOSER,
    LOCK_OUTPUT_DIRS,
    LOCK_LISTERS,
    LOCK_LINKS,

    /* Consumers and stores. */
    LOCK_FOLLOWING,
    LOCK_INDEX,
    LOCK_DIGESTER,
    LOCK_CONSUMER_WORKERS,
    LOCK_WORKERS,
    LOCK_ARCHIVES,
    LOCK_DELIVERY,
    LOCK_REMOTE_POOL,
    LOCK_REMOTE_STORE,
    LOCK_HTTP,
    LOCK_SPOOL,

    /* What is stored. */
    LOCK_DATABASE,
    LOCK_WAL_CHECKPOINT,
    LOCK_WAL_SYNC,
    LOCK_CATALOG,

    /* Listeners on the bus. */
    LOCK_WATCHER,
    LOCK_HOOKS,
    LOCK_FOLLOWERS,
    LOCK_METRICS_FILE,
    LOCK_NOTIFIER,
    LOCK_NOTIFY_QUEUE,

    /* The kernel's tables. Anyone may wake a parked request. */
    LOCK_LATCH,
    LOCK_FUSE_LOOP,
    LOCK_REQUESTS,
    LOCK_NODES,
    LOCK_HANDLES,
    LOCK_CELLS,
    LOCK_BACKING_IDS,
    LOCK_FAKE_RENAME,

    /* Held for a moment. */
    LOCK_CONTROL,
    LOCK_RESERVATIONS,
    LOCK_UNSENT_WATCHES,
    LOCK_FAILURE_TEXTS,
    LOCK_RETENTION_TOTALS,
    LOCK_CURL_LOADING,
    LOCK_EXPAT_LOADING,
    LOCK_ROUTES,
    LOCK_RULES,
    LOCK_SURVEYS,
    LOCK_ROTATIONS,
    LOCK_DESCRIPTORS,
    LOCK_PROBES,
    LOCK_RECORD_COUNTS,
    LOCK_SHARED_SYNC,
    LOCK_JOBS,
    LOCK_CLOCK,
    LOCK_ALLOWANCE,
    LOCK_SHARED_STORE,
    LOCK_TIME_REGIONS,
};
