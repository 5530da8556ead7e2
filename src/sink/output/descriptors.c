#include "sink/output/descriptors.h"

#include "base/os/files.h"
#include "base/os/thread.h"

enum { MOST = 16384 };

struct descriptors {
    size_t budget;
    struct mutex lock;
    struct list idle; /* the longest unused first */
};

struct descriptors *descriptors_new(void)
{
    struct descriptors *descriptors = NEW(struct descriptors);

    /* Most are left for the mirror's open files. */
    descriptors->budget = (size_t)MIN(descriptor_limit() / 3, MOST);
    mutex_init(&descriptors->lock, LOCK_DESCRIPTORS);
    return descriptors;
}

void descriptors_free(struct descriptors *descriptors)
{
    ASSERT(descriptors->idle.count == 0);
    free(descriptors);
}

int descriptor_pin(struct descriptors *descriptors, struct descriptor *descriptor, int fd)
{
    AUTO_CLOSE int spare = fd;
    GUARD(&descriptors->lock);
    if (descriptor->fd < 0)
        descriptor->fd = take_fd(&spare);
    else if (descriptor->pins == 0)
        list_remove(&descriptors->idle, &descriptor->idle);
    descriptor->pins += descriptor->fd >= 0;
    return descriptor->fd;
}

/* The caller closes the result, without the lock: freeing a deleted file takes a while. */
static int take_idle(struct descriptors *descriptors, struct descriptor *descriptor)
{
    ASSERT_HELD(&descriptors->lock);
    ASSERT(descriptor->pins == 0);
    if (descriptor->fd >= 0)
        list_remove(&descriptors->idle, &descriptor->idle);
    return take_fd(&descriptor->fd);
}

void descriptor_unpin(struct descriptors *descriptors, struct descriptor *descriptor)
{
    int surplus = -1;
    mutex_lock(&descriptors->lock);
    ASSERT(descriptor->pins > 0);
    if (--descriptor->pins == 0)
        list_append(&descriptors->idle, &descriptor->idle);
    if (descriptors->idle.count > descriptors->budget)
        surplus = take_idle(descriptors, LIST_FIRST(&descriptors->idle, struct descriptor, idle));
    mutex_unlock(&descriptors->lock);
    close_fd(&surplus);
}

void descriptor_close(struct descriptors *descriptors, struct descriptor *descriptor)
{
    mutex_lock(&descriptors->lock);
    int fd = take_idle(descriptors, descriptor);
    mutex_unlock(&descriptors->lock);
    close_fd(&fd);
}
