/* SHA-256, by libcrypto. */
#pragma once

#include "base/buffer.h"

/* All zeros stands for one that is not known. */
struct digest {
    unsigned char bytes[32];
};

bool digest_is_known(const struct digest *digest);
/* False if either is not known. */
bool digest_equals(const struct digest *a, const struct digest *b);

struct digest_text {
    char text[2 * sizeof(struct digest) + 1];
};

/* In hexadecimal, as sha256sum prints it. */
struct digest_text digest_format(const struct digest *digest);
/* One that is not known, if the text is no digest. */
struct digest digest_parse(const char *text);

struct sha256;

NEVER_NULL struct sha256 *sha256_new(void);
void sha256_add(struct sha256 *sum, const void *bytes, size_t size);
/* Nothing may be added afterwards. */
struct digest sha256_finish(struct sha256 *sum);
void sha256_free(struct sha256 **slot);
#define AUTO_SHA256 __attribute__((cleanup(sha256_free)))
struct digest sha256_of(struct slice bytes);
