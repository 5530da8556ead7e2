#include "mount/fuse/handles.h"

#include <string.h>

#include "base/os/thread.h"

struct handles {
    struct mutex lock;
    struct slots *slots;
};

struct handles *handles_new(void)
{
    struct handles *handles = NEW(struct handles);
    mutex_init(&handles->lock, LOCK_HANDLES);
    handles->slots = slots_new(REGION_HANDLES, sizeof(struct handle_slot), sizeof(struct handle));
    SLOTS_EACH (index, handles->slots)
        *(struct handle *)slots_side_at(handles->slots, index) =
            (struct handle){.id = slot_id(slots_at(handles->slots, index), index),
                            .slot = slots_at(handles->slots, index)};
    return handles;
}

void handles_claim_descriptors(void)
{
    struct slots *slots = slots_new(REGION_HANDLES, sizeof(struct handle_slot), 0);
    SLOTS_EACH (index, slots)
        shared_state_claim(((const struct handle_slot *)slots_at(slots, index))->fd);
    slots_free(slots);
}

struct handle *handles_next(const struct handles *handles, const struct handle *handle)
{
    uint32_t index = slots_next(handles->slots, handle ? (uint32_t)handle->id : 0);
    return index ? slots_side_at(handles->slots, index) : NULL;
}

void handles_free(struct handles *handles, void (*close_handle)(struct handle *handle))
{
    SLOTS_EACH (index, handles->slots)
        close_handle(slots_side_at(handles->slots, index));
    slots_free(handles->slots);
    free(handles);
}

struct handle *handles_add(struct handles *handles, const struct handle_slot *filled)
{
    const size_t start = offsetof(struct handle_slot, kind);
    GUARD(&handles->lock);
    uint32_t index = slots_reserve(handles->slots);
    struct handle *handle = slots_side_at(handles->slots, index);
    handle->slot = slots_at(handles->slots, index);
    memcpy((char *)handle->slot + start, (const char *)filled + start, sizeof *filled - start);
    handle->id = slots_commit(handles->slots, index);
    return handle;
}

void handles_remove(struct handles *handles, struct handle *handle)
{
    GUARD(&handles->lock);
    slots_remove(handles->slots, (uint32_t)handle->id);
}

struct handle *handles_find(const struct handles *handles, uint64_t id, uint64_t node)
{
    struct handle *handle = slots_find(handles->slots, id);
    return handle && handle->slot->node == node ? handle : NULL;
}

struct handle *handles_get(const struct handles *handles, uint64_t id)
{
    struct handle *handle = slots_find(handles->slots, id);
    ASSERT(handle);
    return handle;
}
