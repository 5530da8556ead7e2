#include "ship/archive/stored.h"

#include <stdio.h>
#include <sys/mman.h>

#include "base/heap.h"
#include "base/os/files.h"
#include "base/text.h"
#include "ship/delivery/rclone_environment.h"

int stored_look(struct remote_store *store, const struct manifest_entry *entry, struct error *error)
{
    struct finding finding = {0};
    int result = store->calls->look(store, entry->path, NAME_IS_OURS, &finding, error);
    if (result == 0 && finding.found == FOUND_UNKNOWN)
        result = store->calls->look(store, entry->path, NAME_IS_SHARED, &finding, error);
    if (result < 0)
        return result;
    if (finding.found == FOUND_UNKNOWN)
        return FAIL(error, -EACCES, "the store refuses to say whether it has %s", entry->path);
    return finding.found != FOUND_FILE          ? STORED_MISSING
           : finding.size != entry->stored_size ? STORED_CHANGED
                                                : STORED_WHOLE;
}

struct fetching {
    struct sha256 *sum;
    int64_t left;
    int copy, result;
    _Atomic int64_t *progress;
};

static bool take_piece(void *context, struct slice bytes)
{
    struct fetching *fetching = context;
    sha256_add(fetching->sum, bytes.data, bytes.size);
    fetching->left -= (int64_t)bytes.size;
    if (fetching->progress)
        *fetching->progress += (int64_t)bytes.size;
    if (fetching->copy >= 0)
        fetching->result = write_all(fetching->copy, bytes.data, bytes.size);
    return fetching->result == 0 && fetching->left >= 0;
}

int stored_read(struct remote_store *store, const struct manifest_entry *entry, int copy,
                _Atomic int64_t *progress, struct error *error)
{
    int result = stored_look(store, entry, error);
    if (result != STORED_WHOLE)
        return result;
    AUTO_SHA256 struct sha256 *sum = sha256_new();
    struct fetching fetching = {sum, entry->stored_size, copy, 0, progress};
    result = store->calls->read(store, entry->path, take_piece, &fetching, error);
    if (fetching.result < 0)
        return FAIL_CODE(error, fetching.result, "cannot write it");
    if (result < 0)
        return result;
    if (fetching.left > 0)
        return FAIL(error, -EIO, "cannot read all of %s", entry->path);
    const struct digest digest = sha256_finish(sum);
    return digest_equals(&digest, &entry->stored_digest) ? STORED_WHOLE : STORED_CHANGED;
}

int stored_listing_begin(const struct remote_store *store, const char *directory,
                         struct stored_listing *listing, struct error *error)
{
    AUTO_FREE char *place = xasprintf("%s%s", store->remote, directory);
    const char *const arguments[] = {"rclone",      "lsf",
                                     "--recursive", "--files-only",
                                     "--format=sp", "--separator=\t",
                                     "--quiet",     "--ask-password=false",
                                     "--",          place,
                                     NULL};
    listing->output = checked_fd(memfd_create("listing", MFD_CLOEXEC));
    if (listing->output < 0)
        return FAIL_CODE(error, listing->output, "cannot list the archive");
    int result = process_start(&(struct process_options){.arguments = arguments,
                                                         .output = listing->output,
                                                         .ends_with_thread = true,
                                                         .inherits = rclone_inherits},
                               &listing->process, error);
    if (result < 0)
        close_fd(&listing->output);
    return result;
}

int stored_listing_end(struct stored_listing *listing,
                       void (*visit)(const char *path, int64_t size, void *context), void *context,
                       struct error *error)
{
    AUTO_CLOSE int output = take_fd(&listing->output);
    if (!visit) {
        process_kill(&listing->process);
        return 0;
    }
    int result = process_wait(&listing->process, NEVER, -1, error);
    FILE *lines = fopen(fd_path(output).text, "re");
    if (!lines)
        return FAIL_CODE(error, last_error(), "cannot read the archive's listing");
    AUTO_FREE char *line = NULL;
    for (size_t room = 0; getline(&line, &room, lines) > 0;) {
        char *rest = NULL;
        line[strcspn(line, "\n")] = '\0';
        const int64_t size = strtoll(line, &rest, 10);
        if (*rest == '\t')
            visit(rest + 1, size, context);
        else /* a message; a query may hold a secret */
            error_format(error, "%.*s", (int)strcspn(line, "?"), line);
    }
    (void)fclose(lines); /* it was only read */
    return result == 0 || strstr(error->message, "directory not found")
               ? 0
               : FAIL(error, result, "cannot list the archive: %s", error->message);
}
