/* The end of a journal: what was not cut into records is copied to a whole file, and the journal is
 * removed. A server that takes over in the middle goes on from there. */
#include "sink/journal/private.h"

/* From its close on, since its handle's note goes then. With its cause. */
struct end_note {
    uint64_t copy; /* its key, or 0 */
};

static struct note_key key_of(const struct writer *writer)
{
    return note_of(NOTE_JOURNAL_END, writer_number(writer));
}

static void commit_end(const struct journal *journal, struct change *change)
{
    CHANGE_PUT_WITH(change, key_of(journal->writer),
                    (&(struct end_note){journal->copy ? whole_key(journal->copy) : 0}),
                    text_or_none(journal->cause));
    ledger_commit(journal->journals->parts->ledger, change);
}

void ending_begin(struct journal *journal, const char *cause)
{
    AUTO_CHANGE struct change change = {0};
    replace_string(&journal->cause, cause);
    commit_end(journal, &change);
    journal->closed = true;
}

/* Changes nothing if the last server had not seen it closed. */
static void read_end(const struct journals *journals, const struct writer *writer, char **cause,
                     struct whole **copy)
{
    struct end_note own;
    struct note note;
    if (!LEDGER_READ(journals->parts->ledger, key_of(writer), &own, &note))
        return;
    replace_string(cause, note.texts[0].data);
    const struct origin origin = writer_backlog(writer).origin;
    *copy = own.copy ? whole_resume(journals->streams, &origin, own.copy) : NULL;
}

void ending_resume(struct journal *journal)
{
    read_end(journal->journals, journal->writer, &journal->cause, &journal->copy);
}

static void send_copy(struct whole *copy, const struct writer *writer, const char *cause)
{
    if (!copy)
        return;
    const struct origin origin = writer_backlog(writer).origin;
    if (cause)
        whole_condemn(copy, cause);
    whole_finish(copy, &origin);
}

void ending_resume_without_file(const struct journals *journals, const struct writer *writer,
                                bool was_removed)
{
    AUTO_FREE char *cause = NULL;
    struct whole *copy = NULL;
    read_end(journals, writer, &cause, &copy);
    send_copy(copy, writer, was_removed ? cause : "its journal could not be read");
    ledger_delete(journals->parts->ledger, key_of(writer));
}

/* Goes on where an earlier try failed. */
static int copy_rest(struct journal *journal, int64_t from, int64_t size)
{
    const struct origin origin = writer_backlog(journal->writer).origin;
    int result =
        journal->copy ? 0 : whole_new(journal->journals->streams, &origin, false, &journal->copy);
    while (result == 0 && from + whole_size(journal->copy) < size) {
        AUTO_CHANGE struct change change = {0};
        AUTO_JOURNAL_BYTES struct journal_bytes block = {0};
        int64_t done = whole_size(journal->copy);
        result = journal_file_read(journal->file, from + done,
                                   MIN(from + done + JOURNAL_BLOCK_SIZE, size), &block);
        if (result == 0)
            result = whole_write(journal->copy, origin.user, block.bytes, done, &change);
        whole_note(journal->copy, &change);
        commit_end(journal, &change);
    }
    return result < 0 ? result : whole_sync(journal->copy);
}

/* A copy gets its name after the journal is gone, so that a crash cannot publish it twice. */
int ending_finish(struct journal *journal, int64_t size)
{
    int result = writer_finish_journal(journal->writer);
    if (result < 0)
        return result;
    int64_t routed = writer_journal_progress(journal->writer).routed;
    if (routed < size && (result = copy_rest(journal, routed, size)) < 0)
        return result;
    result = writer_end_journal(journal->writer, size);
    if (result < 0)
        return result;
    send_copy(journal->copy, journal->writer, journal->cause);
    journal->copy = NULL;
    return 0;
}

void ending_forget(struct journal *journal)
{
    send_copy(journal->copy, journal->writer,
              "the mount ended while it was copied from its journal");
    ledger_delete(journal->journals->parts->ledger, key_of(journal->writer));
    free(journal->cause);
}
