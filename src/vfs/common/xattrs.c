/* Extended attributes: the source's own, and user.completion.*. */
#include "vfs/mirror/mirror.h"

#include <inttypes.h>
#include <linux/limits.h>
#include <sys/xattr.h>

#include "fuse/caller.h"
#include "fuse/loop.h"
#include "time/timestamp.h"
#include "util/text.h"

#define OVERRIDE_NAME COMPLETION_PREFIX "override"

static const char *const listed_names[] = {"state", "strategy", "reason",
                                           "due",   "offset",   "should_read"};

/* ENODATA for what has no state. */
static int judge(struct filesystem *fs, struct node *node, struct located *located,
                 struct judgement *judgement)
{
    int result = nodes_locate(fs->nodes, node, 0, located);
    if (result < 0 || !located->by_name || !S_ISREG(located->file.status.stat.st_mode))
        return result < 0 ? result : -ENODATA;
    completion_judge(fs->completion, &located->file, 0, judgement);
    return node->in_view && judgement->verdict.state != SETTLEFS_COMPLETED &&
                   !nodes_is_open(fs->nodes, node)
               ? -ENOENT
               : 0;
}

static int get_completion(struct filesystem *fs, struct node *node, const char *name,
                          struct buffer *value)
{
    AUTO_LOCATED struct located located = LOCATED_NONE;
    struct judgement judgement;
    int result = judge(fs, node, &located, &judgement);
    if (result < 0)
        return result;
    const struct settlefs_verdict *verdict = &judgement.verdict;
    enum override override = judgement.progress.override;
    AUTO_FREE char *reason = text_equals(name, "reason") ? text_printable(verdict->reason) : NULL;
    if (reason)
        buffer_add_text(value, reason);
    else if (text_equals(name, "state"))
        buffer_add_text(value, state_name(verdict->state));
    else if (text_equals(name, "strategy"))
        buffer_add_text(value, judgement.strategy);
    else if (text_equals(name, "due") && verdict->due != SETTLEFS_NEVER)
        buffer_add_text(value, timestamp_format(shown_due(verdict), ZONE_LOCAL).text);
    else if (text_equals(name, "offset"))
        buffer_printf(value, "%" PRId64, judgement.progress.offset);
    else if (text_equals(name, "should_read"))
        buffer_add_text(value,
                        completion_should_read(fs->completion, &located.file) ? "true" : "false");
    else if (text_equals(name, "override") && override != OVERRIDE_NONE)
        buffer_add_text(value, state_name(override == OVERRIDE_COMPLETED ? SETTLEFS_COMPLETED
                                                                         : SETTLEFS_PENDING));
    else
        return -ENODATA;
    return 0;
}

static int get_own(struct filesystem *fs, struct node *node, const char *name, struct slice *value)
{
    AUTO_LOCATED struct located located = LOCATED_NONE;
    int result = nodes_locate(fs->nodes, node, LOCATE_FD | LOCATE_ANY_NAME, &located);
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

void tree_getxattr(fuse_req_t request, fuse_ino_t id, const char *name, size_t size)
{
    struct filesystem *fs = filesystem_of(request);
    AUTO_BUFFER struct buffer computed = {0};
    struct slice value = {0};
    int result = 0;
    if (text_equals(name, CONTROL_ATTRIBUTE)) {
        buffer_printf(&computed, "%" PRId64 " %d %s", clock_now(fs->clock),
                      (int)node_of(fs, id)->in_view, fs->options.state_path);
        value = buffer_slice(&computed);
    } else if (text_starts_with(name, COMPLETION_PREFIX)) {
        result = get_completion(fs, node_of(fs, id), name + strlen(COMPLETION_PREFIX), &computed);
        value = buffer_slice(&computed);
    } else {
        result = get_own(fs, node_of(fs, id), name, &value);
    }
    reply_value(request, size, result, value);
}

static int list_own(fuse_req_t request, struct node *node, struct buffer *names)
{
    AUTO_LOCATED struct located located = LOCATED_NONE;
    char *own = loop_scratch();
    int result =
        nodes_locate(filesystem_of(request)->nodes, node, LOCATE_FD | LOCATE_ANY_NAME, &located);
    ssize_t size = result < 0 ? 0 : listxattr(fd_path(located.file.fd).text, own, XATTR_LIST_MAX);
    if (size < 0 && errno != EOPNOTSUPP)
        return last_error();
    for (const char *name = own; name < own + MAX(size, 0); name += strlen(name) + 1)
        if (!text_starts_with(name, COMPLETION_PREFIX) &&
            (caller_is_root(request) || !text_starts_with(name, "trusted.")))
            buffer_add(names, name, strlen(name) + 1);
    return result;
}

void tree_listxattr(fuse_req_t request, fuse_ino_t id, size_t size)
{
    struct filesystem *fs = filesystem_of(request);
    AUTO_LOCATED struct located located = LOCATED_NONE;
    AUTO_BUFFER struct buffer names = {0};
    struct judgement judgement;
    int result = list_own(request, node_of(fs, id), &names);
    int judged = result < 0 ? result : judge(fs, node_of(fs, id), &located, &judgement);
    for (size_t i = 0; judged == 0 && i < COUNT_OF(listed_names); i++) {
        if (text_equals(listed_names[i], "due") && judgement.verdict.due == SETTLEFS_NEVER)
            continue;
        buffer_add_text(&names, COMPLETION_PREFIX);
        buffer_add(&names, listed_names[i], strlen(listed_names[i]) + 1);
    }
    reply_value(request, size, judged == -ENOENT ? judged : result, buffer_slice(&names));
}

static int set_override(struct filesystem *fs, const struct source_file *file, const char *value,
                        size_t size, int flags)
{
    if (!S_ISREG(file->status.stat.st_mode))
        return value ? -EOPNOTSUPP : -ENODATA;
    struct slice trimmed = slice_trim((struct slice){value ? value : "", size});
    AUTO_FREE char *word = xmemdup(trimmed.data, trimmed.size);
    enum override override = text_equals_any_case(word, "COMPLETED") ? OVERRIDE_COMPLETED
                             : text_equals_any_case(word, "PENDING") ? OVERRIDE_PENDING
                                                                     : OVERRIDE_NONE;
    bool exists = catalog_look(completion_catalog(fs->completion), file).override != OVERRIDE_NONE;
    if (value && override == OVERRIDE_NONE)
        return -EINVAL;
    if (exists ? (flags & XATTR_CREATE) != 0 : !value || (flags & XATTR_REPLACE))
        return exists ? -EEXIST : -ENODATA;
    return catalog_set_override(completion_catalog(fs->completion), file, override);
}

/* A NULL value removes. */
static int change(fuse_req_t request, struct node *node, const char *name, const char *value,
                  size_t size, int flags)
{
    struct filesystem *fs = filesystem_of(request);
    AUTO_LOCATED struct located located = LOCATED_NONE;
    bool override = text_equals(name, OVERRIDE_NAME);
    if (!override &&
        (text_starts_with(name, COMPLETION_PREFIX) || text_equals(name, CONTROL_ATTRIBUTE)))
        return -EOPNOTSUPP;
    int result =
        node->in_view
            ? -EROFS
            : nodes_locate(fs->nodes, node, LOCATE_FD | (override ? 0 : LOCATE_ANY_NAME), &located);
    if (result < 0 || override)
        return result < 0 ? result : set_override(fs, &located.file, value, size, flags);
    /* An ACL sets the mode, and so clears the set-group-id bit of a file in another's group. */
    const struct stat *status = &located.file.status.stat;
    bool clears_setgid =
        (status->st_mode & S_ISGID) && !caller_is_in_group(request, status->st_gid);
    const struct fd_path path = fd_path(located.file.fd);
    result = clears_setgid ? write_as_caller(request) : spend_as_caller(request);
    if (result == 0)
        result = checked(value ? setxattr(path.text, name, value, size, flags)
                               : removexattr(path.text, name));
    credentials_resume();
    return result;
}

static void change_and_reply(fuse_req_t request, fuse_ino_t id, const char *name, const char *value,
                             size_t size, int flags)
{
    struct filesystem *fs = filesystem_of(request);
    int result = change(request, node_of(fs, id), name, value, size, flags);
    if (result == 0)
        nodes_refresh_twins(fs, node_of(fs, id));
    reply_result(request, result);
}

void tree_setxattr(fuse_req_t request, fuse_ino_t id, const char *name, const char *value,
                   size_t size, int flags)
{
    change_and_reply(request, id, name, value, size, flags);
}

void tree_removexattr(fuse_req_t request, fuse_ino_t id, const char *name)
{
    change_and_reply(request, id, name, NULL, 0, 0);
}
