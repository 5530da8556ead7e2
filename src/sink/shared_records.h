/* Between the sink's own types and those of state/shared_layouts.h. */
#pragma once

#include "state/shared_layouts.h"
#include "state/shared_store.h"
#include "state/sink_rows.h"

static inline struct shared_key shared_key_of(enum sink_record_kind kind, uint64_t id)
{
    return (struct shared_key){kind, id, 0};
}

static inline struct slice text_or_none(const char *text)
{
    return text ? slice_of(text) : (struct slice){0};
}

static inline struct shared_owner owner_to_shared(struct owner owner)
{
    return (struct shared_owner){owner.uid, owner.gid, owner.mode};
}

static inline struct owner owner_of_shared(struct shared_owner shared)
{
    return (struct owner){shared.uid, shared.gid, shared.mode};
}
