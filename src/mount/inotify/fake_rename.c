#include "mount/inotify/fake_rename.h"

#include <unistd.h>

#include "base/hash.h"
#include "base/os/now.h"
#include "base/os/thread.h"
#include "base/text.h"
#include "mount/fuse/reply.h"

/* A placeholder's id has 0 where a node's has its index. */
#define DIRECTORY_BIT (UINT64_C(1) << 32)
#define SERIAL_SHIFT 33

struct fake_rename {
    char hidden[64];
    _Atomic pid_t helper;
    struct mutex lock; /* for what follows */
    struct expected_rename expected;
    uint32_t serial;
};

struct fake_rename *fake_rename_new(void)
{
    struct fake_rename *fake = NEW(struct fake_rename);
    uint64_t unique = hash_mix((uint64_t)real_ns(), (uint64_t)getpid());
    text_format(fake->hidden, sizeof fake->hidden, ".settlefs-notify-%016llx",
                (unsigned long long)unique);
    fake->serial = (uint32_t)unique;
    mutex_init(&fake->lock, LOCK_FAKE_RENAME);
    return fake;
}

void fake_rename_free(struct fake_rename *fake)
{
    free(fake);
}

const char *fake_rename_directory(const struct fake_rename *fake)
{
    return fake->hidden;
}

void fake_rename_expect(struct fake_rename *fake, struct expected_rename expected)
{
    GUARD(&fake->lock);
    fake->expected = expected;
    fake->helper = expected.helper;
}

static bool is_from_helper(const struct fake_rename *fake, fuse_req_t request)
{
    pid_t caller = fuse_req_ctx(request)->pid;
    return caller != 0 && caller == fake->helper;
}

static bool is_placeholder(fuse_ino_t id)
{
    return (uint32_t)id == 0;
}

static struct stat placeholder_status(fuse_ino_t id)
{
    return (struct stat){.st_ino = id,
                         .st_mode = (id & DIRECTORY_BIT ? S_IFDIR : S_IFREG) | S_IRWXU,
                         .st_nlink = 1,
                         .st_uid = geteuid(),
                         .st_gid = getegid()};
}

/* A directory can have only one name, so each lookup gets a placeholder of its own. */
static fuse_ino_t new_placeholder(struct fake_rename *fake, bool is_directory)
{
    return (fuse_ino_t)(++fake->serial | 1U << 30) << SERIAL_SHIFT |
           (is_directory ? DIRECTORY_BIT : 0);
}

/* *placeholder stays 0 for a name that is to be missing. */
static bool find_placeholder(struct fake_rename *fake, fuse_ino_t parent, const char *name,
                             fuse_ino_t *placeholder)
{
    GUARD(&fake->lock);
    const struct expected_rename *expected = &fake->expected;
    if (parent == FUSE_ROOT_ID && text_equals(name, fake->hidden)) {
        *placeholder = new_placeholder(fake, true);
        return true;
    }
    if (!expected->helper || expected->action == NOTIFY_LOOKUP ||
        !(is_placeholder(parent) ||
          (parent == expected->directory && text_equals(name, expected->name))))
        return false;
    if (is_placeholder(parent) == (expected->action == NOTIFY_ARRIVAL))
        *placeholder = new_placeholder(fake, expected->is_directory);
    return true;
}

bool fake_rename_look_up(struct fake_rename *fake, fuse_req_t request, fuse_ino_t parent,
                         const char *name)
{
    fuse_ino_t placeholder = 0;
    if (!is_from_helper(fake, request) || !find_placeholder(fake, parent, name, &placeholder))
        return false;
    if (placeholder)
        (void)fuse_reply_entry(answering(request),
                               &(struct fuse_entry_param){.ino = placeholder,
                                                          .attr = placeholder_status(placeholder),
                                                          .attr_timeout = 1});
    else
        reply_result(request, -ENOENT);
    return true;
}

bool fake_rename_getattr(struct fake_rename *fake, fuse_req_t request, fuse_ino_t id)
{
    if (!is_placeholder(id) || !is_from_helper(fake, request))
        return false;
    const struct stat status = placeholder_status(id);
    reply_attributes(request, &status, 0);
    return true;
}

bool fake_rename_answer(struct fake_rename *fake, fuse_req_t request, fuse_ino_t parent,
                        fuse_ino_t new_parent)
{
    if (!(is_placeholder(parent) || is_placeholder(new_parent)) || !is_from_helper(fake, request))
        return false;
    reply_result(request, 0);
    return true;
}
