#include "delivery/login.h"

#include <endian.h>
#include <inttypes.h>
#include <sys/mman.h>

#include "os/files.h"
#include "time/uuid.h"

#define USER "settlefs"

enum { PASSWORD_LENGTH = 32, DIGEST_WORDS = 5 };

static void encode_base64(const void *bytes, size_t size, char *out)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    for (size_t at = 0; at < size; at += 3) {
        unsigned char in[3] = {0};
        memcpy(in, (const char *)bytes + at, MIN(size - at, sizeof in));
        unsigned bits = (unsigned)in[0] << 16 | (unsigned)in[1] << 8 | in[2];
        for (size_t digit = 0; digit < 4; digit++)
            *out++ = (char)(digit > size - at ? '=' : digits[bits >> (18 - 6 * digit) & 63]);
    }
    *out = '\0';
}

static uint32_t rotate(uint32_t word, unsigned by)
{
    return word << by | word >> (32 - by);
}

static uint32_t mix(size_t round, uint32_t b, uint32_t c, uint32_t d)
{
    if (round < 20)
        return ((b & c) | (~b & d)) + 0x5a827999;
    if (round >= 40 && round < 60)
        return ((b & c) | (b & d) | (c & d)) + 0x8f1bbcdc;
    return (b ^ c ^ d) + (round < 40 ? 0x6ed9eba1 : 0xca62c1d6);
}

/* FIPS 180-4 for a message of one block, which is not worth linking a library for. */
static void sha1_of_password(const char *password, uint32_t *digest)
{
    static const uint32_t start[DIGEST_WORDS] = {0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476,
                                                 0xc3d2e1f0};
    uint32_t words[80] = {[PASSWORD_LENGTH / 4] = 0x80000000, [15] = PASSWORD_LENGTH * 8};
    uint32_t state[DIGEST_WORDS];
    memcpy(words, password, PASSWORD_LENGTH);
    memcpy(state, start, sizeof state);
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (i < PASSWORD_LENGTH / 4)
            words[i] = be32toh(words[i]);
        else if (i >= 16)
            words[i] = rotate(words[i - 3] ^ words[i - 8] ^ words[i - 14] ^ words[i - 16], 1);
        uint32_t next =
            rotate(state[0], 5) + mix(i, state[1], state[2], state[3]) + state[4] + words[i];
        memmove(state + 1, state, sizeof state - sizeof *state);
        state[0] = next;
        state[2] = rotate(state[2], 30);
    }
    for (size_t i = 0; i < DIGEST_WORDS; i++)
        digest[i] = htobe32(start[i] + state[i]);
}

int login_make(struct login *login)
{
    uint64_t random[2];
    uint32_t digest[DIGEST_WORDS];
    char hash[32];
    random_bytes(random, sizeof random);
    AUTO_FREE char *both = xasprintf(USER ":%016" PRIx64 "%016" PRIx64, random[0], random[1]);
    encode_base64(both, strlen(both), login->credentials);
    sha1_of_password(both + strlen(USER ":"), digest);
    encode_base64(digest, sizeof digest, hash);

    AUTO_FREE char *line = xasprintf(USER ":{SHA}%s\n", hash);
    AUTO_CLOSE int file = checked_fd(memfd_create("htpasswd", MFD_CLOEXEC));
    int result = file < 0 ? file : write_all(file, line, strlen(line));
    login->file = result < 0 ? -1 : take_fd(&file);
    return result;
}
