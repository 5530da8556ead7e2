/* Goes on with the journals that an earlier mount or server left. */
#include "sink/journal/private.h"

#include <unistd.h>

#include "sink/output/torn.h"
#include "util/text.h"

static int find_file(const struct journals *journals, const char *name, struct journal_file **file)
{
    int result = journal_file_open(journals->homes[HOME_STATE], name, file);
    return result == -ENOENT ? journal_file_open(journals->homes[HOME_SOURCE], name, file) : result;
}

/* Where the bytes of a stretch end that have reached the disk. */
static int64_t sound_end(const struct journal_file *file, int64_t from, int64_t until)
{
    AUTO_JOURNAL_BYTES struct journal_bytes stretch = {0};
    int64_t start = from - from % SECTOR_SIZE;
    int result = journal_file_read(file, start, until, &stretch);
    return result < 0 ? 0 : start + (int64_t)first_hole(stretch.bytes);
}

/* One that was being written to its outputs, as far as the database knows. */
struct block {
    char *journal;
    int64_t start, end;
};

struct blocks {
    struct block *items;
    size_t count, capacity;
};

static void note_block(const struct held_row *row, void *context)
{
    struct blocks *blocks = context;
    if (row->block_end > row->position)
        ARRAY_PUSH(blocks, (struct block){xstrdup(row->backlog), row->position, row->block_end});
}

/* If the journal's mark names the same block, the database is not behind the outputs. What those
 * have of the writes that were under way can then be cut off, as after a kill. */
static int take_back(const struct journals *journals, const struct block *block)
{
    struct database *database = journals->parts->database;
    struct journal_file *file = NULL;
    if (find_file(journals, block->journal, &file) < 0)
        return 0; /* which its recovery reports */
    int result = 0;
    if (file->routed == block->end && sound_end(file, block->start, block->end) == block->end &&
        (result = output_rows_disown_tails(database)) == 0 &&
        (result = database_sync(database)) == 0)
        result = journal_file_set_routed(file, block->start);
    journal_file_free(file);
    return result;
}

int journals_rewind(const struct journals *journals)
{
    struct blocks blocks = {0};
    int result = held_rows_load(journals->parts->database, note_block, &blocks);
    for (size_t i = 0; i < blocks.count; i++) {
        result = result < 0 ? result : take_back(journals, &blocks.items[i]);
        free(blocks.items[i].journal);
    }
    free(blocks.items);
    return result;
}

/* What is behind a block that never reached the disk is set aside. */
static void limit_to_sound(struct journal *journal)
{
    int64_t size = journal_file_size(journal->file);
    int64_t sound = sound_end(journal->file, journal->seen, size);
    if (sound >= size)
        return;
    journal->limit = MAX(sound, journal->seen);
    replace_string(&journal->cause, "a power cut left a gap in its journal");
}

static struct journal *adopt(struct journals *journals, struct writer *writer,
                             struct journal_file *file)
{
    struct journal *journal = journal_allocate(journals, writer, file);
    journal->charged = allowance_take(journals->allowance, journal->user, 1);
    journal->least_lag = INT64_MAX;
    return journal;
}

static void recover(struct journals *journals, struct writer *writer, bool power_was_cut)
{
    struct journal_file *file = NULL;
    const struct writer_backlog backlog = writer_backlog(writer);
    int result = find_file(journals, backlog.name, &file);
    bool was_removed = result == -ENOENT; /* just before a crash */
    if (was_removed)
        result = writer_end_backlog(writer);
    if (result < 0)
        log_error("cannot go on with the journal of %s, which is left for the next mount: %s",
                  backlog.origin.path, error_text(result));
    if (!file) {
        ending_resume_without_file(journals, writer, was_removed);
        writer_release(writer);
        return;
    }
    writer_resume_journal(writer, file, power_was_cut);
    struct journal *journal = adopt(journals, writer, file);
    ending_resume(journal);
    if (power_was_cut)
        limit_to_sound(journal);
    journal_enlist(journal);
}

/* A crash came before its row was made, or durable. Whose it was is not known. */
static int recover_stray(struct journals *journals, struct journal_folder folder, const char *name)
{
    struct stat status;
    struct journal_file *file = NULL;
    int result = journal_file_open(folder, name, &file);
    if (result < 0)
        return result;
    result = checked(fstat(file->fd, &status));
    const struct origin origin = {.path = "journal",
                                  .appends = true,
                                  .owner = {result < 0 ? 0 : status.st_uid,
                                            result < 0 ? 0 : status.st_gid,
                                            S_IFREG | S_IRUSR | S_IWUSR}};
    struct writer *writer = writer_new(journals->streams->writers, &origin);
    if (result < 0 || (result = writer_start_journal(writer, file, false)) < 0) {
        journal_file_free(file);
        writer_release(writer);
        return result;
    }
    struct journal *journal = adopt(journals, writer, file);
    journal->limit = journal->seen;
    replace_string(&journal->cause, "what was known of its journal was lost, as by a power cut");
    journal_enlist(journal);
    return 0;
}

static int list_own(const struct journals *journals, int directory, struct strings *names,
                    bool *has_others)
{
    AUTO_CLOSEDIR DIR *listing = NULL;
    int result = open_listing(directory, "", &listing);
    for (struct dirent *entry; result == 0 && (result = read_entry(listing, &entry)) == 0 && entry;)
        if (text_starts_with(entry->d_name, journals->parts->instance))
            strings_add(names, entry->d_name);
        else
            *has_others |= text_ends_with(entry->d_name, ROUTED_SUFFIX);
    return result;
}

static int recover_strays(struct journals *journals, struct journal_folder folder,
                          const struct strings *known)
{
    AUTO_STRINGS struct strings names = {0};
    AUTO_CLOSE int directory = journal_folder_open(folder, false);
    bool has_others = false;
    int result = directory < 0 ? directory : list_own(journals, directory, &names, &has_others);
    if (has_others)
        log_warning("%s has journals of another state folder, which this mount does not route",
                    folder.name);
    for (size_t i = 0; result == 0 && i < names.count; i++) {
        const char *name = names.items[i];
        AUTO_FREE char *stem = xmemdup(name, strcspn(name, "."));
        if (!strings_contain(&names, stem))
            result = checked(unlinkat(directory, name, 0));
        else if (text_equals(stem, name) && !strings_contain(known, name))
            result = recover_stray(journals, folder, name);
    }
    return result;
}

void journals_recover(struct journals *journals, struct writer_list *writers, bool power_was_cut)
{
    AUTO_STRINGS struct strings known = {0};
    for (size_t i = 0; i < writers->count; i++) {
        strings_add(&known, writer_backlog(writers->items[i]).name);
        recover(journals, writers->items[i], power_was_cut);
    }
    free(writers->items);
    *writers = (struct writer_list){0};
    for (size_t i = 0; i < HOME_COUNT; i++) {
        int result = recover_strays(journals, journals->homes[i], &known);
        /* The last two are for a folder that is another user's, or a state folder yet to be made.
         */
        if (result < 0 && result != -ENOENT && result != -EACCES && result != -EBADF)
            log_warning("cannot look for journals in %s: %s", journals->homes[i].name,
                        error_text(result));
    }
}
