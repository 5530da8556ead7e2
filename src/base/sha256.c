#include "base/sha256.h"

#include <openssl/evp.h>
#include <pthread.h>

#include "base/fatal.h"

/* Looked up once, since that costs more than summing a small file. */
static EVP_MD *algorithm;

static void must(bool succeeded)
{
    if (!succeeded)
        log_fatal("libcrypto cannot compute SHA-256");
}

static void fetch_algorithm(void)
{
    /* Threads may still be summing when the process exits. */
    must(OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL));
    algorithm = EVP_MD_fetch(NULL, "SHA256", NULL);
}

bool digest_is_known(const struct digest *digest)
{
    return memcmp(digest, &(struct digest){0}, sizeof *digest) != 0;
}

bool digest_equals(const struct digest *a, const struct digest *b)
{
    return digest_is_known(a) && memcmp(a, b, sizeof *a) == 0;
}

struct digest_text digest_format(const struct digest *digest)
{
    static const char digits[] = "0123456789abcdef";
    struct digest_text out = {""};
    for (size_t i = 0; i < sizeof digest->bytes; i++) {
        out.text[2 * i] = digits[digest->bytes[i] >> 4];
        out.text[2 * i + 1] = digits[digest->bytes[i] & 15];
    }
    return out;
}

struct digest digest_parse(const char *text)
{
    struct digest digest = {{0}};
    size_t size = 0;
    return OPENSSL_hexstr2buf_ex(digest.bytes, sizeof digest.bytes, &size, text, '\0') &&
                   size == sizeof digest.bytes
               ? digest
               : (struct digest){{0}};
}

struct sha256 *sha256_new(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    must(pthread_once(&once, fetch_algorithm) == 0 && algorithm);
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    must(context && EVP_DigestInit_ex(context, algorithm, NULL));
    return (struct sha256 *)context;
}

void sha256_add(struct sha256 *sum, const void *bytes, size_t size)
{
    must(EVP_DigestUpdate((EVP_MD_CTX *)sum, bytes, size));
}

struct digest sha256_finish(struct sha256 *sum)
{
    struct digest digest;
    must(EVP_DigestFinal_ex((EVP_MD_CTX *)sum, digest.bytes, NULL));
    return digest;
}

void sha256_free(struct sha256 **slot)
{
    EVP_MD_CTX_free((EVP_MD_CTX *)*slot);
    *slot = NULL;
}

struct digest sha256_of(struct slice bytes)
{
    AUTO_SHA256 struct sha256 *sum = sha256_new();
    sha256_add(sum, bytes.data, bytes.size);
    return sha256_finish(sum);
}
