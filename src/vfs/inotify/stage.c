#include "vfs/inotify/stage.h"

#include <unistd.h>

#include "fuse/reply.h"
#include "os/now.h"
#include "os/thread.h"
#include "util/hash.h"
#include "util/text.h"

/* A prop's id has 0 where a node's has its index. */
#define DIRECTORY_BIT (UINT64_C(1) << 32)
#define SERIAL_SHIFT 33

struct stage {
    char wing[64];
    _Atomic pid_t crier;
    pthread_mutex_t lock; /* for what follows */
    struct scene scene;
    uint32_t serial;
};

struct stage *stage_new(void)
{
    struct stage *stage = NEW(struct stage);
    uint64_t unique = hash_mix((uint64_t)real_ns(), (uint64_t)getpid());
    text_format(stage->wing, sizeof stage->wing, ".settlefs-wing-%016llx",
                (unsigned long long)unique);
    stage->serial = (uint32_t)unique;
    mutex_init(&stage->lock);
    return stage;
}

void stage_free(struct stage *stage)
{
    free(stage);
}

const char *stage_wing(const struct stage *stage)
{
    return stage->wing;
}

void stage_set(struct stage *stage, struct scene scene)
{
    GUARD(&stage->lock);
    stage->scene = scene;
    stage->crier = scene.crier;
}

static bool is_from_crier(const struct stage *stage, fuse_req_t request)
{
    pid_t caller = fuse_req_ctx(request)->pid;
    return caller != 0 && caller == stage->crier;
}

static bool is_prop(fuse_ino_t id)
{
    return (uint32_t)id == 0;
}

static struct stat prop_status(fuse_ino_t id)
{
    return (struct stat){.st_ino = id,
                         .st_mode = (id & DIRECTORY_BIT ? S_IFDIR : S_IFREG) | S_IRWXU,
                         .st_nlink = 1,
                         .st_uid = geteuid(),
                         .st_gid = getegid()};
}

/* A directory can have only one name, so each lookup gets a prop of its own. */
static fuse_ino_t new_prop(struct stage *stage, bool is_directory)
{
    return (fuse_ino_t)(++stage->serial | 1U << 30) << SERIAL_SHIFT |
           (is_directory ? DIRECTORY_BIT : 0);
}

/* *prop stays 0 for a name that is to be missing. */
static bool cast(struct stage *stage, fuse_ino_t parent, const char *name, fuse_ino_t *prop)
{
    GUARD(&stage->lock);
    const struct scene *scene = &stage->scene;
    if (parent == FUSE_ROOT_ID && text_equals(name, stage->wing)) {
        *prop = new_prop(stage, true);
        return true;
    }
    if (!scene->crier || scene->cry == CRY_LOOKUP ||
        !(is_prop(parent) || (parent == scene->directory && text_equals(name, scene->name))))
        return false;
    if (is_prop(parent) == (scene->cry == CRY_ARRIVAL))
        *prop = new_prop(stage, scene->is_directory);
    return true;
}

bool stage_look_up(struct stage *stage, fuse_req_t request, fuse_ino_t parent, const char *name)
{
    fuse_ino_t prop = 0;
    if (!is_from_crier(stage, request) || !cast(stage, parent, name, &prop))
        return false;
    if (prop)
        (void)fuse_reply_entry(
            answering(request),
            &(struct fuse_entry_param){.ino = prop, .attr = prop_status(prop), .attr_timeout = 1});
    else
        reply_result(request, -ENOENT);
    return true;
}

bool stage_getattr(struct stage *stage, fuse_req_t request, fuse_ino_t id)
{
    if (!is_prop(id) || !is_from_crier(stage, request))
        return false;
    const struct stat status = prop_status(id);
    reply_attributes(request, &status, 0);
    return true;
}

bool stage_rename(struct stage *stage, fuse_req_t request, fuse_ino_t parent, fuse_ino_t new_parent)
{
    if (!(is_prop(parent) || is_prop(new_parent)) || !is_from_crier(stage, request))
        return false;
    reply_result(request, 0);
    return true;
}
