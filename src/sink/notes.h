/* What the sink keeps in its ledger, so that the next server can go on where this one died. Where
 * the ledger and the disk differ, the ledger is right: a write counts once its change is committed.
 */
#pragma once

#include "os/ledger.h"

/* Each is defined in the file that writes it. Both lists only ever grow at their ends. */
enum note_kind {
    NOTE_OUTPUT = 1, /* from before its row until after it */
    NOTE_EXTENT,     /* its committed bytes */
    NOTE_PARTITION,  /* that it is open; with no key, as a parcel */
    NOTE_AIM,        /* where a parcel has been sent */
    NOTE_TIE,
    NOTE_WRITER,
    NOTE_PROGRESS,
    NOTE_PENDING,
    NOTE_WHOLE,
    NOTE_NAME,
    NOTE_ATTRIBUTES,
    NOTE_CONTENT,
    NOTE_HANDLE,
    NOTE_JOURNAL_END,
};

enum sink_counter {
    COUNT_RECORDS,
    COUNT_BYTES,
    COUNT_LATE,
    COUNT_ERRORS,
    COUNT_PUBLISHED,
    COUNT_LOST,
    COUNT_CLOSED_EARLY,
    COUNT_STRANDED,
    COUNT_NUMBERS, /* the highest that may have been given out */
    COUNT_SKIPPED,
};

static inline struct note_key note_of(enum note_kind kind, uint64_t id)
{
    return (struct note_key){kind, id, 0};
}

static inline struct slice text_or_none(const char *text)
{
    return text ? slice_of(text) : (struct slice){0};
}
