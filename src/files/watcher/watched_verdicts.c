/* Judging one file, and telling of what is new about it. */
#include "files/watcher/watched_private.h"

/* The first scan comes a moment after the lookup, and a program may be watching by then. */
static bool is_news(const struct watched_source *watched, const struct directory *directory,
                    const struct file *file, const struct source_file *source,
                    const struct settlefs_verdict *verdict)
{
    const struct moment *since = &directory->since;
    if (watched_has_scanned(watched, directory))
        return true;
    return since->file_time != NEVER &&
           (file->touched || timespec_ns(source->status.stat.st_ctim) >= since->file_time ||
            (verdict->due != NEVER && verdict->due > since->clock_time));
}

void watched_judge(struct watched_source *watched, struct directory *directory, struct file *file,
                   const struct source_file *source, enum activity activity)
{
    struct judgement judgement;
    watched->has_news = true;
    if (strlen(source->path) > LONGEST_WATCHED_PATH) {
        watched_note_unreadable(watched, source->path, -ENAMETOOLONG);
        watched_drop_file(watched, directory, file);
        return;
    }
    if (completion_goes_by_rotation(watched->with.completion, source->path))
        rotation_watch_before(watched->rotations, source);
    completion_judge(watched->with.completion, source, watched->listing, &judgement);
    if (judgement.goes_by_rotation)
        rotation_watch_after(watched->rotations, source, &judgement, activity);
    const struct settlefs_verdict *verdict = &judgement.verdict;
    uint64_t version =
        verdict->state == SETTLEFS_COMPLETED ? source_file_version(&source->status) : 0;
    const struct source_observer *observer = watched->observer;
    struct sighting sighting = {0};
    if (observer)
        observer->saw(observer->context, source, &judgement, activity, &sighting);
    uint64_t announced = announced_get(watched->announced, file->mark);
    bool announces =
        version && version != announced && is_news(watched, directory, file, source, verdict);
    if (announces && !sighting.is_undecided)
        bus_publish(watched->with.bus, &(struct event){.kind = EVENT_COMPLETED,
                                                       .path = source->path,
                                                       .size = source->status.stat.st_size,
                                                       .id = sighting.id ? sighting.id : version});
    if (!version && announced)
        watched_publish(watched, EVENT_UNCOMPLETED, source->path);
    if (judgement_owes_command(&judgement, source))
        hooks_add(watched->with.hooks, source->path);
    /* It went back to pending, so its next completion is a new one. */
    if (!version && announced && judgement.progress.handled)
        catalog_set_handled(completion_catalog(watched->with.completion), source, 0);
    bool waits = !version && judgement.awaited != NEVER && judgement.awaited > judgement.now;
    watched_set_timer(watched, directory, file, waits ? judgement.awaited : NEVER);
    announced_set(watched->announced, &file->mark, source->path,
                  announces && sighting.is_undecided ? announced : version);
    file->depends_on = (uint8_t)verdict->depends_on;
    directory->needs |= verdict->depends_on;
    file->scan = watched->scan;
    /* A name is needed to tell that a file is gone, where inotify gives none: in a rescan. */
    if (waits || file->depends_on || (version && directory->blind))
        return;
    if (version && file->mark)
        mark_set_add(&directory->nameless, watched->announced, file->mark, watched->scan);
    else
        announced_set(watched->announced, &file->mark, "", 0);
    file->mark = 0;
    watched_drop_file(watched, directory, file);
}
