#include "ship/delivery/login.h"

#include <inttypes.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <sys/mman.h>

#include "base/os/files.h"
#include "base/text.h"
#include "base/time/uuid.h"

#define USER "settlefs"

int login_make(struct login *login)
{
    uint64_t random[2];
    unsigned char digest[SHA_DIGEST_LENGTH];
    unsigned char encoded[2 * SHA_DIGEST_LENGTH];
    random_bytes(random, sizeof random);
    text_format(login->credentials, sizeof login->credentials, USER ":%016" PRIx64 "%016" PRIx64,
                random[0], random[1]);
    const char *password = login->credentials + strlen(USER ":");
    if (!SHA1((const unsigned char *)password, strlen(password), digest))
        return -ENOTSUP;
    int size = EVP_EncodeBlock(encoded, digest, sizeof digest);

    AUTO_FREE char *line = xasprintf(USER ":{SHA}%.*s\n", size, (const char *)encoded);
    AUTO_CLOSE int file = checked_fd(memfd_create("htpasswd", MFD_CLOEXEC));
    if (file < 0)
        return file;
    int result = write_all(file, line, strlen(line));
    if (result < 0)
        return result;
    login->file = take_fd(&file);
    return 0;
}
