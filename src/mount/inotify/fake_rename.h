/* Answers the helper's requests with *placeholders*: files and directories that exist for one
 * rename. A placeholder is no node, and the kernel may not cache its name, so nobody else ever
 * meets one. */
#pragma once

#include "mount/fuse/connection.h"
#include "mount/inotify/notify_helper.h"

struct fake_rename;

NEVER_NULL struct fake_rename *fake_rename_new(void);
void fake_rename_free(struct fake_rename *fake);
const char *fake_rename_directory(const struct fake_rename *fake);

/* The one rename that is expected. */
struct expected_rename {
    pid_t helper; /* 0 for none */
    enum notify_action action;
    fuse_ino_t directory;
    const char *name;
    bool is_directory;
};

/* Borrows the name until the next call. */
void fake_rename_expect(struct fake_rename *fake, struct expected_rename expected);

/* Each is true if the request was part of that rename, and has been answered. Any thread may call.
 */
bool fake_rename_look_up(struct fake_rename *fake, fuse_req_t request, fuse_ino_t parent,
                         const char *name);
bool fake_rename_getattr(struct fake_rename *fake, fuse_req_t request, fuse_ino_t id);
bool fake_rename_answer(struct fake_rename *fake, fuse_req_t request, fuse_ino_t parent,
                        fuse_ino_t new_parent);
