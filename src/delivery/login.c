#include "delivery/login.h"

#include <inttypes.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <sys/mman.h>

#include "os/files.h"
#include "os/library.h"
#include "time/uuid.h"
#include "util/text.h"

#define USER "settlefs"

static struct {
    LIBRARY_MEMBER(SHA1);
    LIBRARY_MEMBER(EVP_EncodeBlock);
} crypto;

int login_load(struct error *error)
{
    static const struct library_function functions[] = {
        LIBRARY_FUNCTION(crypto, SHA1),
        LIBRARY_FUNCTION(crypto, EVP_EncodeBlock),
    };
    AUTO_FREE char *file = xasprintf("libcrypto.so.%d", OPENSSL_SHLIB_VERSION);
    return library_load(file, functions, COUNT_OF(functions), error);
}

int login_make(struct login *login)
{
    uint64_t random[2];
    unsigned char digest[SHA_DIGEST_LENGTH];
    unsigned char encoded[2 * SHA_DIGEST_LENGTH];
    random_bytes(random, sizeof random);
    text_format(login->credentials, sizeof login->credentials, USER ":%016" PRIx64 "%016" PRIx64,
                random[0], random[1]);
    const char *password = login->credentials + strlen(USER ":");
    if (!crypto.SHA1((const unsigned char *)password, strlen(password), digest))
        return -ENOTSUP;
    int size = crypto.EVP_EncodeBlock(encoded, digest, sizeof digest);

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
