#include "sink/output/labelling.h"

#include <inttypes.h>
#include <linux/limits.h>
#include <sys/xattr.h>

#include "base/attributes.h"
#include "base/os/files.h"
#include "base/os/log.h"
#include "base/text.h"

static void set_one(int fd, const char *name, struct slice value)
{
    static struct log_limit failures;
    if (setxattr(fd_path(fd).text, name, value.data, value.size, 0) < 0)
        log_limited(&failures, "a file that is set aside does not get the attribute %s: %s", name,
                    error_text(last_error()));
}

void label_apply(int fd, struct slice label, int64_t records)
{
    const char *name = NULL;
    AUTO_FREE char *count = label.size > 0 && records > 0 ? xasprintf("%" PRId64, records) : NULL;
    for (struct slice value; attributes_next(&label, &name, &value);)
        set_one(fd, name, value);
    if (count)
        set_one(fd, LABEL_RECORDS, slice_of(count));
}

void label_note_records(struct buffer *label, int64_t records)
{
    if (label->size == 0 || records <= 0)
        return;
    AUTO_FREE char *count = xasprintf("%" PRId64, records);
    (void)attributes_set(label, LABEL_RECORDS, slice_of(count)); /* a full label does without */
}

int label_read(int fd, struct buffer *label)
{
    AUTO_FREE char *names = xreallocarray(NULL, 1, XATTR_LIST_MAX + XATTR_SIZE_MAX);
    char *value = names + XATTR_LIST_MAX;
    ssize_t size = flistxattr(fd, names, XATTR_LIST_MAX);
    if (size < 0)
        return errno == ENOTSUP ? 0 : last_error();
    for (const char *name = names; name < names + size; name += strlen(name) + 1) {
        if (!text_starts_with(name, "user.") || text_starts_with(name, "user.completion."))
            continue;
        ssize_t got = fgetxattr(fd, name, value, XATTR_SIZE_MAX);
        int result = got < 0 ? last_error()
                             : attributes_set(label, name, (struct slice){value, (size_t)got});
        if (result < 0)
            return result;
    }
    return 0;
}
