#include "mount/common/xattrs.h"

#include <inttypes.h>
#include <linux/limits.h>
#include <sys/xattr.h>

#include "base/records/stamp.h"
#include "base/text.h"
#include "base/time/calendar.h"
#include "base/time/timestamp.h"
#include "mount/common/lookup.h"
#include "mount/common/readers.h"
#include "mount/common/waits.h"
#include "mount/fuse/caller.h"
#include "mount/fuse/loop.h"

static const char *const listed_names[] = {"state",  "strategy",    "reason", "due",
                                           "offset", "should_read", "owed"};

/* ENODATA for what has no state. */
static int judge(struct vfs *vfs, struct node *node, struct located *located,
                 struct judgement *judgement)
{
    int result = locate(vfs, node, 0, located);
    if (result < 0 || !located->by_name || !S_ISREG(located->file.status.stat.st_mode))
        return result < 0 ? result : -ENODATA;
    result = judge_file(vfs, &located->file, 0, judgement);
    if (result < 0)
        return result;
    bool lasting = false;
    result = check_shown(vfs, node, &located->file, 0, &lasting);
    return result < 0 && !nodes_is_open(vfs->nodes, node) ? result : 0;
}

static int get_owed(struct vfs *vfs, const struct source_file *file,
                    const struct judgement *judgement, struct buffer *value)
{
    AUTO_STRINGS struct strings consumers = {0};
    if (!index_keeps_debts(vfs->index))
        return -ENODATA;
    int result =
        judgement->verdict.state == SETTLEFS_COMPLETED ? list_owed(vfs, file, &consumers) : 0;
    AUTO_FREE char *text = strings_join(&consumers, ",");
    buffer_add_text(value, text);
    return result;
}

static int get_digest(struct vfs *vfs, const struct source_file *file,
                      const struct judgement *judgement, struct buffer *value)
{
    struct digest digest;
    AUTO_FREE char *directory = path_directory(file->path);
    int result =
        judgement->verdict.state == SETTLEFS_COMPLETED ? await_index(vfs, directory) : -ENODATA;
    if (result < 0 || !index_digest_of(vfs->index, file, &digest))
        return result < 0 ? result : -ENODATA;
    buffer_add_text(value, digest_format(&digest).text);
    return 0;
}

static int get_log(struct vfs *vfs, const struct source_file *file,
                   const struct judgement *judgement, struct buffer *value)
{
    AUTO_FREE char *log = completion_log_of(vfs->completion, file, judgement);
    buffer_add_text(value, log);
    return 0;
}

static int64_t expiry_of(struct vfs *vfs, const struct source_file *file,
                         const struct judgement *judgement)
{
    if (judgement->verdict.state != SETTLEFS_COMPLETED)
        return NEVER;
    struct consumer_config *consumer_config = index_consumer_config(vfs->index);
    int64_t expiry = consumer_config_shown_expiry(consumer_config, file->path,
                                                  index_aged_from(vfs->index, file));
    consumer_config_release(consumer_config);
    return expiry;
}

static int get_completion(struct vfs *vfs, struct node *node, const char *name,
                          struct buffer *value)
{
    AUTO_LOCATED struct located located = LOCATED_NONE;
    struct judgement judgement;
    int result = judge(vfs, node, &located, &judgement);
    if (result < 0)
        return result;
    if (text_equals(name, "owed"))
        return get_owed(vfs, &located.file, &judgement, value);
    if (text_equals(name, "sha256"))
        return get_digest(vfs, &located.file, &judgement, value);
    if (text_equals(name, "log"))
        return get_log(vfs, &located.file, &judgement, value);
    const struct settlefs_verdict *verdict = &judgement.verdict;
    enum override override = judgement.progress.override;
    AUTO_FREE char *reason = text_equals(name, "reason") ? text_printable(verdict->reason) : NULL;
    int64_t expiry =
        text_equals(name, "expires") ? expiry_of(vfs, &located.file, &judgement) : NEVER;
    if (reason)
        buffer_add_text(value, reason);
    else if (text_equals(name, "state"))
        buffer_add_text(value, state_name(verdict->state));
    else if (text_equals(name, "strategy"))
        buffer_add_text(value, judgement.strategy);
    else if (text_equals(name, "due") && verdict->due != SETTLEFS_NEVER)
        buffer_add_text(value, timestamp_format(round_up_to_second(verdict->due), ZONE_LOCAL).text);
    else if (expiry != NEVER)
        buffer_add_text(value, timestamp_format(expiry, ZONE_LOCAL).text);
    else if (text_equals(name, "offset"))
        buffer_printf(value, "%" PRId64, judgement.progress.offset);
    else if (text_equals(name, "should_read"))
        buffer_add_text(value,
                        completion_should_read(vfs->completion, &located.file) ? "true" : "false");
    else if (text_equals(name, "override") && override != OVERRIDE_NONE)
        buffer_add_text(value, state_name(override == OVERRIDE_COMPLETED ? SETTLEFS_COMPLETED
                                                                         : SETTLEFS_PENDING));
    else
        return -ENODATA;
    return 0;
}

static int get_own(struct vfs *vfs, struct node *node, const char *name, struct slice *value)
{
    AUTO_LOCATED struct located located = LOCATED_NONE;
    int result = locate(vfs, node, LOCATE_FD | LOCATE_ANY_NAME, &located);
    if (result < 0)
        return result;
    /* Its size first: the kernel clears as much memory as is offered, and most files have none. */
    ssize_t size = getxattr(fd_path(located.file.fd).text, name, NULL, 0);
    if (size > 0)
        size = getxattr(fd_path(located.file.fd).text, name, loop_scratch(), XATTR_SIZE_MAX);
    result = checked(size);
    *value = (struct slice){loop_scratch(), (size_t)MAX(size, 0)};
    /* The kernel would deny all access on any other answer than "no ACL". */
    if (result == -EOPNOTSUPP && text_starts_with(name, "system.posix_acl_"))
        return -ENODATA;
    /* Told this once, `ls -l` stops asking for every file. */
    return result == -ENODATA && text_equals(name, "security.selinux") ? -EOPNOTSUPP : result;
}

void source_getxattr(fuse_req_t request, fuse_ino_t id, const char *name, size_t size)
{
    struct vfs *vfs = vfs_of(request);
    AUTO_BUFFER struct buffer computed = {0};
    struct slice value = {0};
    /* A command comes here first, and so goes on after every close that came before it. */
    bool sees_closes = text_equals(name, CONTROL_ATTRIBUTE) ||
                       text_equals(name, PLACES_ATTRIBUTE) ||
                       text_starts_with(name, COMPLETION_PREFIX);
    int result = sees_closes ? request_await_closes(CLOSES_ANYWHERE, NULL) : 0;
    if (result < 0) {
        reply_result(request, result);
        return;
    }
    if (text_equals(name, CONTROL_ATTRIBUTE)) {
        buffer_printf(&computed, "%" PRId64 " %d %s", clock_now(vfs->clock),
                      node_area(node_of(vfs, id)) >= AREA_FIRST_VIEW, vfs->state_path);
        value = buffer_slice(&computed);
    } else if (text_starts_with(name, READING_PREFIX)) {
        result = readers_answer(request, node_of(vfs, id), name, &computed);
        value = buffer_slice(&computed);
    } else if (text_starts_with(name, COMPLETION_PREFIX) && !text_equals(name, STAMP_ATTRIBUTE)) {
        result = get_completion(vfs, node_of(vfs, id), name + strlen(COMPLETION_PREFIX), &computed);
        value = buffer_slice(&computed);
    } else {
        result = get_own(vfs, node_of(vfs, id), name, &value);
    }
    reply_value(request, size, result, value);
}

static int list_own(fuse_req_t request, struct node *node, struct buffer *names)
{
    AUTO_LOCATED struct located located = LOCATED_NONE;
    char *own = loop_scratch();
    int result = locate(vfs_of(request), node, LOCATE_FD | LOCATE_ANY_NAME, &located);
    ssize_t size = result < 0 ? 0 : listxattr(fd_path(located.file.fd).text, own, XATTR_LIST_MAX);
    if (size < 0 && errno != EOPNOTSUPP)
        return last_error();
    for (const char *name = own; name < own + MAX(size, 0); name += strlen(name) + 1)
        if (!text_starts_with(name, COMPLETION_PREFIX) &&
            (caller_is_root(request) || !text_starts_with(name, "trusted.")))
            buffer_add(names, name, strlen(name) + 1);
    return result;
}

void source_listxattr(fuse_req_t request, fuse_ino_t id, size_t size)
{
    struct vfs *vfs = vfs_of(request);
    AUTO_LOCATED struct located located = LOCATED_NONE;
    AUTO_BUFFER struct buffer names = {0};
    struct judgement judgement;
    int result = list_own(request, node_of(vfs, id), &names);
    int judged = result < 0 ? result : judge(vfs, node_of(vfs, id), &located, &judgement);
    for (size_t i = 0; judged == 0 && i < COUNT_OF(listed_names); i++) {
        if (text_equals(listed_names[i], "due") && judgement.verdict.due == SETTLEFS_NEVER)
            continue;
        if (text_equals(listed_names[i], "owed") && !index_keeps_debts(vfs->index))
            continue;
        buffer_add_text(&names, COMPLETION_PREFIX);
        buffer_add(&names, listed_names[i], strlen(listed_names[i]) + 1);
    }
    reply_value(request, size, judged == -ENOENT ? judged : result, buffer_slice(&names));
}

int attribute_result(int result, bool existed, bool removes)
{
    bool done = existed ? removes && result == -ENODATA : result == -EEXIST;
    return done && request_is_repeated() ? 0 : result;
}
