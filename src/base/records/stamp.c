#include "base/records/stamp.h"

#include <inttypes.h>
#include <sys/xattr.h>

#include "base/os/files.h"

enum { LARGEST_STAMP = 4 * PATH_MAX };

int stamp_write(int fd, const struct stamp *stamp)
{
    AUTO_BUFFER struct buffer bytes = {0};
    buffer_printf(&bytes, "%" PRId64 " %" PRId64 " %" PRId64 " %s", stamp->place.output,
                  stamp->place.sequence, stamp->place.number, stamp->log);
    buffer_add_byte(&bytes, '\0');
    buffer_add(&bytes, stamp->rules.data, stamp->rules.size);
    return checked(setxattr(fd_path(fd).text, STAMP_ATTRIBUTE, bytes.data, bytes.size, 0));
}

bool stamp_read(int fd, struct buffer *bytes, struct stamp *stamp)
{
    char value[LARGEST_STAMP];
    const ssize_t size = getxattr(fd_path(fd).text, STAMP_ATTRIBUTE, value, sizeof value);
    if (size <= 0 || !memchr(value, '\0', (size_t)size))
        return false;
    bytes->size = 0;
    buffer_add(bytes, value, (size_t)size);
    char *rest = bytes->data;
    int64_t numbers[3];
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        if ((numbers[i] = strtoll(rest, &rest, 10)) <= 0 || *rest != ' ')
            return false;
    *stamp = (struct stamp){{numbers[0], numbers[1], numbers[2]},
                            rest + 1,
                            slice_from(buffer_slice(bytes), strlen(bytes->data) + 1)};
    return true;
}

struct record_rules stamp_rules(int fd, int64_t reference, struct buffer *bytes)
{
    struct record_rules rules = record_rules_default(reference);
    struct stamp stamp;
    if (stamp_read(fd, bytes, &stamp))
        (void)record_rules_load(stamp.rules, &rules); /* or they stay as they are */
    return rules;
}
