#include "sink/stream/pending.h"

/* A piece is written again with what follows it, until it is this long. */
enum { SMALL_PIECE = 2048 };

void pending_note(struct pending_pieces *pieces, uint64_t writer, struct slice bytes, bool grown,
                  struct change *change)
{
    if (grown && bytes.size == pieces->size)
        return;
    if (!grown) {
        /* The first is about to be replaced, if there is anything to keep. */
        for (uint64_t piece = bytes.size > 0; piece < pieces->count; piece++)
            change_delete(change, (struct note_key){NOTE_PENDING, writer, piece});
        *pieces = (struct pending_pieces){0};
    }
    if (bytes.size == 0)
        return;
    if (pieces->count == 0 || pieces->size - pieces->last_start >= SMALL_PIECE) {
        pieces->count++;
        pieces->last_start = pieces->size;
    }
    pieces->size = bytes.size;
    const struct note_key key = {NOTE_PENDING, writer, pieces->count - 1};
    CHANGE_PUT_WITH(change, key, &(char){0}, slice_from(bytes, pieces->last_start));
}

void pending_read(const struct pending_pieces *pieces, uint64_t writer, struct ledger *ledger,
                  struct buffer *bytes)
{
    for (uint64_t piece = 0; piece < pieces->count; piece++) {
        struct note note;
        LEDGER_READ(ledger, ((struct note_key){NOTE_PENDING, writer, piece}), &(char){0}, &note);
        buffer_add(bytes, note.texts[0].data, note.texts[0].size);
    }
}
