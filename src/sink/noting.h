/* Between the sink's own types and those of notes.h. */
#pragma once

#include "os/ledger.h"
#include "sink/notes.h"
#include "state/sink_rows.h"

static inline struct note_key note_of(enum note_kind kind, uint64_t id)
{
    return (struct note_key){kind, id, 0};
}

static inline struct slice text_or_none(const char *text)
{
    return text ? slice_of(text) : (struct slice){0};
}

static inline struct owner_note owner_to_note(struct owner owner)
{
    return (struct owner_note){owner.uid, owner.gid, owner.mode};
}

static inline struct owner owner_of_note(struct owner_note note)
{
    return (struct owner){note.uid, note.gid, note.mode};
}
