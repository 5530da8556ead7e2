/* The attributes of sink entries, which their records get. */
#include "vfs/sink/private.h"

#include "sink/namespace/entry.h"
#include "util/attributes.h"
#include "util/text.h"
#include "vfs/common/xattrs.h"
#include "vfs/sink/journaling.h"

static bool is_record_attribute(const char *name)
{
    return text_starts_with(name, "user.") && !text_starts_with(name, COMPLETION_PREFIX) &&
           !text_equals(name, CONTROL_ATTRIBUTE);
}

void sink_on_getxattr(fuse_req_t request, fuse_ino_t id, const char *name, size_t size)
{
    AUTO_BUFFER struct buffer packed = {0};
    entry_get_attributes(sink_entry_of(request, id), &packed);
    struct slice value = attributes_get(buffer_slice(&packed), name);
    reply_value(request, size, value.data ? 0 : -ENODATA, value);
}

void sink_on_listxattr(fuse_req_t request, fuse_ino_t id, size_t size)
{
    AUTO_BUFFER struct buffer packed = {0};
    AUTO_BUFFER struct buffer names = {0};
    entry_get_attributes(sink_entry_of(request, id), &packed);
    const char *name = NULL;
    for (struct slice rest = buffer_slice(&packed), value; attributes_next(&rest, &name, &value);)
        buffer_add(&names, name, strlen(name) + 1);
    reply_value(request, size, 0, buffer_slice(&names));
}

void sink_on_setxattr(fuse_req_t request, fuse_ino_t id, const char *name, const char *value,
                      size_t size, int flags)
{
    int result = is_record_attribute(name)
                     ? await_journals(request, sink_entry_of(request, id), false)
                     : -EOPNOTSUPP;
    if (result < 0) {
        reply_result(request, result);
        return;
    }
    AUTO_BUFFER struct buffer packed = {0};
    entry_get_attributes(sink_entry_of(request, id), &packed);
    bool existed = request_first_saw(attributes_get(buffer_slice(&packed), name).data != NULL);
    result =
        entry_set_attribute(sink_entry_of(request, id), name, (struct slice){value, size}, flags);
    reply_result(request, attribute_result(result, existed, !value));
}

void sink_on_removexattr(fuse_req_t request, fuse_ino_t id, const char *name)
{
    sink_on_setxattr(request, id, name, NULL, 0, 0);
}
