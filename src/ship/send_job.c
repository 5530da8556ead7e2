#include "ship/send_job.h"

#include "ship/delivery/upload.h"

struct sending {
    const struct send_job *job;
    struct upload upload;
};

static int find_file(const struct send_job *job, struct source_file *file, struct error *error)
{
    int result = index_open_owed(job->index, job->consumer, job->row, file);
    if (is_not_there(result))
        return -ESTALE;
    return result < 0 ? FAIL_CODE(error, result, "cannot look at it") : 0;
}

static int explain_state(int result, struct error *error)
{
    return result < 0 ? FAIL_CODE(error, result, "cannot write the state") : 0;
}

int send_by_command(const struct send_job *job, const char *outbox, struct user_command command,
                    struct error *error)
{
    AUTO_SOURCE_FILE struct source_file file;
    int result = find_file(job, &file, error);
    if (result < 0)
        return result;
    AUTO_FREE char *shown = file_row_shown_path(job->row);
    AUTO_FREE char *argument = path_join(outbox, shown);
    command.path = argument;
    if ((result = process_run_command(&command, error)) < 0)
        return result;
    return explain_state(index_acknowledge(job->index, job->consumer, job->row, false), error);
}

/* One note stands for all of a file's names, and is there already unless it was of another path. */
static int note_begun(const struct upload *upload, const char *name UNUSED, struct error *error)
{
    const struct send_job *job = upload->context;
    AUTO_FREE char *earlier = NULL;
    int64_t size = 0;
    return upload->begun ? explain_state(index_note_attempt(job->index, job->consumer, job->row,
                                                            true, &earlier, &size),
                                         error)
                         : 0;
}

/* ESTALE unless the open file has the bytes that were offered. They are read only if its change
 * time is not `*changed_ns`, which becomes the present one: a rewrite can keep the size and the
 * time of modification. A file that was rotated or removed meanwhile has still been sent. */
static int check_unchanged(const struct sending *sending, int64_t *changed_ns,
                           const atomic_bool *stopping, struct error *error)
{
    const struct file_row *row = sending->job->row;
    const int fd = sending->upload.source.fd;
    struct stat now;
    if (fstat(fd, &now) < 0)
        return FAIL_CODE(error, last_error(), "cannot look at it");
    if (now.st_size != row->size || timespec_ns(now.st_mtim) != row->modified_ns)
        return -ESTALE;
    if (timespec_ns(now.st_ctim) == *changed_ns)
        return 0;
    *changed_ns = timespec_ns(now.st_ctim);
    struct digest digest;
    int result = upload_digest(fd, stopping, &digest);
    if (result < 0)
        return FAIL_CODE(error, result, "cannot read it");
    return digest_equals(&digest, &row->content.stored_digest) ? 0 : -ESTALE;
}

static int run_upload(struct remote_store *store, void *context, struct error *error)
{
    struct sending *sending = context;
    const struct send_job *job = sending->job;
    AUTO_FREE char *earlier = NULL;
    /* Without a digest, all that can be told is that it stays as it is. */
    int64_t changed_ns = digest_is_known(&job->row->content.stored_digest)
                             ? job->row->changed_ns
                             : timespec_ns(sending->upload.source.status.st_ctim);
    int result = check_unchanged(sending, &changed_ns, store->stopping, error);
    if (result < 0)
        return result;
    result = index_note_attempt(job->index, job->consumer, job->row, false, &earlier,
                                &sending->upload.begun_size);
    if (result < 0)
        return explain_state(result, error);
    sending->upload.begun = earlier;
    result = upload_run(store, &sending->upload, error);
    sending->upload.begun = NULL;
    return result < 0 ? result : check_unchanged(sending, &changed_ns, store->stopping, error);
}

int send_to_destination(const struct send_job *job, struct remote_pool *pool, bool *is_down,
                        struct error *error)
{
    const struct file_row *row = job->row;
    struct send_job context = *job;
    AUTO_SOURCE_FILE struct source_file file;
    int result = find_file(job, &file, error);
    if (result < 0)
        return result;
    AUTO_CLOSE int fd = source_file_open(&file);
    if (fd < 0)
        return FAIL_CODE(error, fd, "cannot open it");
    AUTO_FREE char *directory = path_directory(row->path);
    AUTO_WAY struct way way = {0};
    index_find_way(job->index, row, &way);
    rights_narrow(&way, fd, &file.status.stat);
    struct sending sending = {job,
                              {.kind = row->marker && row->size == 0 ? UPLOAD_MARKER : UPLOAD_FILE,
                               .source = {fd, file.status.stat, false, &way},
                               .directory = directory,
                               .name = row->marker ? path_name(row->path) : row->shown,
                               .id = row->id,
                               .note_begun = note_begun,
                               .context = &context}};
    result = remote_pool_run(pool, run_upload, &sending, is_down, error);
    AUTO_FREE char *place = sending.upload.place;
    if (result < 0)
        return result;
    const struct stored_copy copy = {place, row->size, row->content.stored_digest, false};
    return explain_state(index_acknowledge_at(job->index, job->consumer, row, &copy), error);
}
