#include <inttypes.h>

#include "base/os/log.h"
#include "base/os/paths.h"
#include "base/text.h"
#include "cli/archive.h"
#include "cli/client.h"
#include "cli/progress.h"
#include "cli/table.h"
#include "ship/delivery/rclone_names.h"

enum { MOST_UNLISTED_NAMED = 10 };

struct verifier {
    struct open_archive *archive;
    size_t unlisted;
    struct table table;
};

static void note_listed(const char *listed, int64_t size, void *context)
{
    struct verifier *verifier = context;
    const struct archive_contents *contents = &verifier->archive->contents;
    AUTO_FREE char *decoded = rclone_decode_path(listed);
    const char *path =
        archive_contents_find(contents, listed) < contents->files.count ? listed : decoded;
    size_t at = archive_contents_find(contents, path);
    /* Markers are empty. */
    if (at == contents->files.count && size > 0 && !path_below(MANIFESTS_NAME, path) &&
        !is_temporary(path) && verifier->unlisted++ < MOST_UNLISTED_NAMED)
        log_warning("%s is in no manifest", path);
    for (; at < contents->files.count && text_equals(contents->files.items[at]->entry.path, path);
         at++) {
        struct archived_file *file = contents->files.items[at];
        file->state = size == file->entry.stored_size ? STORED_WHOLE : STORED_CHANGED;
    }
}

/* A listing may spell a name otherwise, so the store is asked about what it lacked. */
static int check_file(size_t at, void *context, struct error *error)
{
    struct open_archive *archive = ((struct verifier *)context)->archive;
    struct archived_file *file = archive->contents.files.items[at];
    if (archive->arguments->reads)
        file->state = stored_read(archive->store, &file->entry, -1, &archive->bytes, error);
    else if (file->state != STORED_WHOLE)
        file->state = stored_look(archive->store, &file->entry, error);
    return file->state;
}

/* The manifests are read beside the listing, which takes as long. */
static int check_all(struct verifier *verifier, struct error *error)
{
    struct open_archive *archive = verifier->archive;
    const struct archive_contents *contents = &archive->contents;
    struct stored_listing listing;
    int result = stored_listing_begin(archive->store, "", &listing, error);
    if (result < 0)
        return result;
    result = archive_read_manifests(archive, error);
    for (size_t i = 0; i < contents->files.count; i++)
        contents->files.items[i]->state = STORED_MISSING;
    progress_show("listing the archive");
    int listed = stored_listing_end(&listing, result < 0 ? NULL : note_listed, verifier, error);
    if (result < 0 || listed < 0)
        return MIN(result, listed);
    return archive_work_through(contents->files.count, check_file, archive_tell_progress, verifier,
                                error);
}

/* Takes over `value`. */
static bool is_sent_again(const struct open_archive *archive, const char *key, json_t *value)
{
    json_t *request = client_request("resend");
    json_auto_t *answer = NULL;
    struct error error;
    json_put(request, "consumer", json_text(archive->consumer));
    json_put(request, key, value);
    if (client_ask(archive->mount, request, &answer, &error) < 0)
        log_error("%s", error.message);
    return json_is_true(json_object_get(answer, "sent"));
}

static void report(struct verifier *verifier, const char *path, int state, bool is_sent)
{
    struct open_archive *archive = verifier->archive;
    const char *problem = state == STORED_MISSING ? "missing" : "changed";
    archive->has_faults = true;
    if (archive->arguments->json)
        print_json(json_pack("{so so ss sb}", "destination", json_text(archive->destination),
                             "path", json_text(path), "problem", problem, "sent_again", is_sent));
    else
        TABLE_ROW(&verifier->table, path, problem, is_sent ? "it is being sent again" : NULL);
}

static void report_manifests(struct verifier *verifier, const struct strings *paths, int state)
{
    const struct open_archive *archive = verifier->archive;
    for (size_t i = 0; i < paths->count; i++)
        report(verifier, paths->items[i], state,
               archive->mount && is_sent_again(archive, "manifest", json_text(paths->items[i])));
}

static int verify(struct open_archive *archive, struct error *error)
{
    struct verifier verifier = {archive, .table.headings = {"PATH", "PROBLEM", "?REMEDY"}};
    const struct archive_contents *contents = &archive->contents;
    int result = check_all(&verifier, error);
    progress_clear();
    if (result < 0)
        return result;
    report_manifests(&verifier, &contents->missing, STORED_MISSING);
    report_manifests(&verifier, &contents->changed, STORED_CHANGED);
    const char *first = json_string_value(json_array_get(archive->manifests, 0));
    AUTO_FREE char *own = path_directory(first ? first : "");
    size_t whole = 0;
    for (size_t i = 0; i < contents->files.count; i++) {
        const struct archived_file *file = contents->files.items[i];
        whole += file->state == STORED_WHOLE;
        if (file->state != STORED_WHOLE)
            report(&verifier, file->entry.path, file->state,
                   first && file->chain == hash_text(own) &&
                       is_sent_again(archive, "id", json_sprintf("%" PRIx64, file->entry.id)));
    }
    table_finish(&verifier.table);
    if (verifier.unlisted > MOST_UNLISTED_NAMED)
        log_warning("%zu files in all are in no manifest", verifier.unlisted);
    if (!archive->arguments->json)
        printf("%s: %zu of %zu files are there, by their %s\n", archive->destination, whole,
               contents->files.count, archive->arguments->reads ? "bytes" : "sizes");
    return 0;
}

enum exit_status run_verify(struct arguments *arguments)
{
    return archive_run(arguments, verify);
}
