#include "mount/common/subject.h"

#include <stdio.h>
#include <unistd.h>

#include "mount/common/lookup.h"
#include "mount/common/waits.h"
#include "ship/following.h"

void subject_close(struct subject *subject)
{
    if (subject->node)
        nodes_release(subject->vfs->nodes, subject->node);
    located_close(&subject->directory);
    free(subject->path);
}

int find_subject(struct subject *subject, struct vfs *vfs, fuse_ino_t parent, const char *name)
{
    *subject =
        (struct subject){.vfs = vfs, .parent = node_of(vfs, parent), .directory = LOCATED_NONE};
    if (is_reserved_name(vfs, subject->parent, name))
        return -EBUSY;
    int result = locate(vfs, subject->parent, LOCATE_FD, &subject->directory);
    if (result < 0)
        return result;
    subject->path = path_join(subject->directory.path, name);
    subject->file = (struct source_file){
        .path = subject->path, .directory = subject->directory.file.fd, .fd = -1};
    result = file_status_at(subject->file.directory, name, &subject->file.status);
    if (result < 0)
        return result == -ENOENT ? 0 : result;
    subject->node = nodes_hold(vfs->nodes, subject->parent, name, &subject->file.status);
    return subject->node ? 0 : -ESTALE;
}

static void note_gone(const struct subject *subject)
{
    const struct file_status *status = &subject->file.status;
    node_set_unlinked(subject->node);
    if (S_ISREG(status->stat.st_mode) && status->stat.st_nlink == 1)
        catalog_forget(completion_catalog(subject->vfs->completion), status->id);
    refresh_twins(subject->vfs, subject->node);
}

static struct file_id id_in(const struct removal_note *intent)
{
    return (struct file_id){intent->device, intent->inode, intent->birth_ns};
}

static void note_intent(const struct subject *loser, const struct subject *moved)
{
    const struct file_status *status = &loser->file.status;
    const struct removal_note intent = {
        .device = status->id.device,
        .inode = status->id.inode,
        .birth_ns = status->id.birth_ns,
        .node = loser->node ? node_id(loser->node) : 0,
        .mode = status->stat.st_mode,
        .links = (uint32_t)status->stat.st_nlink,
        .version = source_file_version(moved ? &moved->file.status : status),
        .moved = moved ? node_id(moved->node) : 0};
    request_note(&intent, sizeof intent);
}

void note_removal(const struct subject *subject)
{
    note_intent(subject, NULL);
}

static void replace_node(struct subject *subject, uint64_t id)
{
    struct node *node = nodes_hold_id(subject->vfs->nodes, id);
    if (subject->node)
        nodes_release(subject->vfs->nodes, subject->node);
    subject->node = node;
}

/* Makes it what the request's first run found. */
static void recall_loser(struct subject *subject, const struct removal_note *intent)
{
    replace_node(subject, intent->node);
    subject->file.status = (struct file_status){
        .stat = {.st_mode = intent->mode, .st_nlink = intent->links}, .id = id_in(intent)};
}

static int finish_removal(fuse_req_t request, const struct subject *subject, uint64_t version)
{
    const struct area *area = area_of(subject->vfs, subject->parent);
    return area->finish_removal && !S_ISDIR(subject->file.status.stat.st_mode)
               ? area->finish_removal(request, &subject->file, version, node_id(subject->parent))
               : 0;
}

static bool may_be_owed(const struct subject *subject)
{
    return subject->node && S_ISREG(subject->file.status.stat.st_mode) &&
           index_keeps_debts(subject->vfs->index) && !is_temporary(subject->path);
}

/* May park, but only for a file that has completed this moment: the kernel has its directory
 * locked. */
static int hold_if_owed(const struct subject *subject)
{
    struct vfs *vfs = subject->vfs;
    struct judgement judgement;
    if (!may_be_owed(subject))
        return 0;
    if (index_may_owe_unseen(vfs->index, &subject->file) &&
        judge_file(vfs, &subject->file, 0, &judgement) == 0) {
        if (judgement.verdict.state == SETTLEFS_COMPLETED &&
            await_index(vfs, subject->directory.path) == PARKED)
            return PARKED;
        following_prepare_removal(vfs->following, &subject->file, &judgement);
    }
    index_prepare_removal(vfs->index, &subject->file);
    return 0;
}

/* Returns `result`, that of the removal. */
static int end_holding(const struct subject *subject, int result)
{
    if (result < 0 && result != -ENOENT && may_be_owed(subject))
        index_cancel_removal(subject->vfs->index, &subject->file);
    return result;
}

static void move_nodes(const struct subject *from, const struct subject *to, unsigned flags)
{
    nodes_move(from->vfs->nodes, from->node, to->parent, path_name(to->path));
    if (to->node && (flags & RENAME_EXCHANGE))
        nodes_move(from->vfs->nodes, to->node, from->parent, path_name(from->path));
    else if (to->node)
        note_gone(to);
}

int rename_subjects(fuse_req_t request, const struct subject *from, const struct subject *to,
                    unsigned flags)
{
    struct vfs *vfs = from->vfs;
    const char *name = path_name(from->path);
    const char *new_name = path_name(to->path);
    /* Two names of one file: rename does nothing, but the kernel, which sees two files, moves its
     * entry all the same. The nodes follow suit, and the old name gets a new one. */
    if (to->node && file_id_equals(from->file.status.id, to->file.status.id) &&
        !(flags & RENAME_EXCHANGE)) {
        if (flags & RENAME_NOREPLACE)
            return -EEXIST;
        note_intent(to, from);
        nodes_move(vfs->nodes, from->node, to->parent, new_name);
        node_set_unlinked(to->node);
        return 0;
    }
    int result = flags & (RENAME_EXCHANGE | RENAME_NOREPLACE) ? 0 : hold_if_owed(to);
    if (result < 0)
        return result;
    GUARD(&vfs->renaming);
    if ((result = spend_as_caller(request)) < 0)
        return end_holding(to, result);
    note_intent(to, from);
    result = checked(renameat2(from->file.directory, name, to->file.directory, new_name, flags));
    credentials_resume();
    if (result == 0)
        move_nodes(from, to, flags);
    return end_holding(to, result);
}

int unlink_subject(fuse_req_t request UNUSED, const struct subject *subject)
{
    int result = hold_if_owed(subject);
    if (result < 0)
        return result;
    note_removal(subject);
    return end_holding(subject,
                       checked(unlinkat(subject->file.directory, path_name(subject->path), 0)));
}

static int remove_directory(fuse_req_t request UNUSED, const struct subject *subject)
{
    /* A sink file that has just been closed may put something there. */
    int result = request_await_closes(CLOSES_IN_SINK, NULL);
    if (result < 0)
        return result;
    note_removal(subject);
    return checked(unlinkat(subject->file.directory, path_name(subject->path), AT_REMOVEDIR));
}

/* Whether find_subject, with this result, got as far as to see what has the name. */
static bool was_examined(const struct subject *subject, int result)
{
    return subject->path && (result == 0 || result == -ESTALE);
}

void serve_removal(fuse_req_t request, fuse_ino_t parent, const char *name, subject_remover *act)
{
    AUTO_SUBJECT struct subject subject;
    struct removal_note intent;
    int result = find_subject(&subject, vfs_of(request), parent, name);
    if (request_recall(&intent, sizeof intent) && was_examined(&subject, result) &&
        !file_id_equals(subject.file.status.id, id_in(&intent))) {
        recall_loser(&subject, &intent);
        result = finish_removal(request, &subject, intent.version);
    } else if (result == 0) {
        result = subject.node ? act(request, &subject) : -ENOENT;
    }
    if (result == 0 && subject.node)
        note_gone(&subject);
    reply_result(request, result);
}

void source_rmdir(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    serve_removal(request, parent, name, remove_directory);
}

static int move_subject(fuse_req_t request, const struct subject *from, const struct subject *to,
                        unsigned flags, subject_mover *act)
{
    if (!from->node)
        return -ENOENT;
    if (node_area(to->parent) != AREA_MIRROR)
        return area_of(to->vfs, to->parent)->refusal;
    bool is_directory = S_ISDIR(from->file.status.stat.st_mode);
    int result = request_await_closes(is_directory ? CLOSES_IN_SINK : CLOSES_OF_FILE, from->node);
    if (result < 0)
        return result;
    result = act(request, from, to, flags);
    if (result < 0)
        return result;
    refresh_twins(from->vfs, from->node);
    if (to->node && (flags & RENAME_EXCHANGE))
        refresh_twins(to->vfs, to->node);
    return 0;
}

/* False unless the last server has done it in the source. */
static bool finish_rename(fuse_req_t request, struct subject *from, struct subject *to,
                          unsigned flags)
{
    struct removal_note intent;
    const struct node *moved =
        request_recall(&intent, sizeof intent) ? nodes_find(from->vfs->nodes, intent.moved) : NULL;
    if (!moved || !node_is_file(moved, &to->file.status))
        return false;
    replace_node(from, intent.moved);
    from->file.status = to->file.status;
    recall_loser(to, &intent);
    move_nodes(from, to, flags);
    refresh_twins(from->vfs, from->node);
    (void)finish_removal(request, from,
                         intent.version); /* nothing was set aside, so it only records */
    return true;
}

void serve_rename(fuse_req_t request, fuse_ino_t parent, const char *name, fuse_ino_t new_parent,
                  const char *new_name, unsigned flags, subject_mover *act)
{
    AUTO_SUBJECT struct subject from;
    AUTO_SUBJECT struct subject to;
    int result = find_subject(&from, vfs_of(request), parent, name);
    int target_result = find_subject(&to, vfs_of(request), new_parent, new_name);
    if (was_examined(&from, result) && was_examined(&to, target_result) &&
        finish_rename(request, &from, &to, flags))
        reply_result(request, 0);
    else if (result < 0 || target_result < 0)
        reply_result(request, result < 0 ? result : target_result);
    else
        reply_result(request, move_subject(request, &from, &to, flags, act));
}
