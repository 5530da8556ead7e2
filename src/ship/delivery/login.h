/* A random password for one rclone.
 *
 * Given the password itself, rclone runs a thousand rounds of MD5 for every call, which costs more
 * than sending a small file. So it gets an htpasswd file with a SHA-1, the one cheap hash that it
 * reads. That is enough for 128 random bits. A Unix socket would need none, but rclone 1.60 cannot
 * listen on one. */
#pragma once

#include "base/error.h"

struct login {
    char credentials[64]; /* user:password */
    int file;             /* in memory, in the form of htpasswd */
};

int login_make(struct login *login);
