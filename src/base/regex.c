#include "base/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <pthread.h>

#include "base/fatal.h"

enum { MATCH_LIMIT = 1000000, HEAP_LIMIT_KIB = 64 * 1024 };

struct regex {
    pcre2_code *code;
    pcre2_match_context *limits;
    uint32_t group_count;
};

static pthread_once_t match_data_once = PTHREAD_ONCE_INIT;
static pthread_key_t match_data_key;

static void free_match_data(void *data)
{
    pcre2_match_data_free(data);
}

static void create_match_data_key(void)
{
    if (pthread_key_create(&match_data_key, free_match_data) != 0)
        log_fatal("out of memory");
}

/* One for each thread, to save an allocation per record. */
static pcre2_match_data *match_data(void)
{
    if (pthread_once(&match_data_once, create_match_data_key) != 0)
        log_fatal("out of memory");
    pcre2_match_data *data = pthread_getspecific(match_data_key);
    if (!data) {
        data = pcre2_match_data_create(REGEX_MAX_GROUPS + 1, NULL);
        if (!data || pthread_setspecific(match_data_key, data) != 0)
            log_fatal("out of memory");
    }
    return data;
}

int regex_new(const char *pattern, enum regex_mode mode, struct regex **regex, struct error *error)
{
    /* Bytes, not UTF-8: names and records may hold anything. */
    uint32_t options = mode == REGEX_WHOLE ? PCRE2_ANCHORED | PCRE2_ENDANCHORED | PCRE2_DOTALL : 0;
    int code = 0;
    PCRE2_SIZE position = 0;
    pcre2_code *compiled =
        pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, options, &code, &position, NULL);
    if (!compiled) {
        PCRE2_UCHAR message[200] = "";
        (void)pcre2_get_error_message(code, message, sizeof message);
        return FAIL(error, -EINVAL, "not a valid PCRE2 pattern: %s at character %zu",
                    (const char *)message, position + 1);
    }
    (void)pcre2_jit_compile(compiled, PCRE2_JIT_COMPLETE); /* without it, matching is only slower */
    struct regex *made = NEW(struct regex);
    made->code = compiled;
    made->limits = pcre2_match_context_create(NULL);
    if (!made->limits || pcre2_set_match_limit(made->limits, MATCH_LIMIT) != 0 ||
        pcre2_set_heap_limit(made->limits, HEAP_LIMIT_KIB) != 0 ||
        pcre2_pattern_info(compiled, PCRE2_INFO_CAPTURECOUNT, &made->group_count) != 0)
        log_fatal("out of memory");
    if (made->group_count > REGEX_MAX_GROUPS) {
        regex_free(made);
        return FAIL(error, -EINVAL,
                    "it has more than %d capturing groups; write (?:...) for those not needed",
                    REGEX_MAX_GROUPS);
    }
    *regex = made;
    return 0;
}

void regex_free(struct regex *regex)
{
    if (!regex)
        return;
    pcre2_match_context_free(regex->limits);
    pcre2_code_free(regex->code);
    free(regex);
}

size_t regex_group_count(const struct regex *regex)
{
    return regex->group_count;
}

int regex_group_number(const struct regex *regex, const char *name)
{
    int number = pcre2_substring_number_from_name(regex->code, (PCRE2_SPTR)name);
    return number > 0 ? number : -1;
}

enum regex_result regex_match(const struct regex *regex, struct slice text, struct slice *groups)
{
    pcre2_match_data *data = match_data();
    int result =
        pcre2_match(regex->code, (PCRE2_SPTR)text.data, text.size, 0, 0, data, regex->limits);
    if (result == PCRE2_ERROR_JIT_STACKLIMIT)
        result = pcre2_match(regex->code, (PCRE2_SPTR)text.data, text.size, 0, PCRE2_NO_JIT, data,
                             regex->limits);
    if (result < 0)
        return result == PCRE2_ERROR_NOMATCH ? REGEX_NO_MATCH : REGEX_GAVE_UP;
    const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(data);
    for (size_t i = 0; groups && i <= regex->group_count; i++) {
        bool took_part = i < (size_t)result && bounds[2 * i] != PCRE2_UNSET;
        groups[i] =
            took_part ? (struct slice){text.data + bounds[2 * i], bounds[2 * i + 1] - bounds[2 * i]}
                      : (struct slice){0};
    }
    return REGEX_MATCH;
}

int regex_replace_all(const struct regex *regex, struct slice text, const char *replacement,
                      size_t most, struct buffer *out)
{
    PCRE2_SIZE size = most;
    int count =
        pcre2_substitute(regex->code, (PCRE2_SPTR)text.data, text.size, 0,
                         PCRE2_SUBSTITUTE_GLOBAL | PCRE2_SUBSTITUTE_UNSET_EMPTY, match_data(),
                         regex->limits, (PCRE2_SPTR)replacement, PCRE2_ZERO_TERMINATED,
                         (PCRE2_UCHAR *)buffer_reserve(out, most), &size);
    if (count < 0)
        return count == PCRE2_ERROR_NOMEMORY ? -E2BIG : -EINVAL;
    out->size += size;
    return 0;
}

bool regex_matches_once(const char *pattern, struct slice text, struct slice *groups)
{
    struct regex *regex = NULL;
    struct error error;
    if (regex_new(pattern, REGEX_WHOLE, &regex, &error) < 0)
        log_fatal("a pattern of the program is wrong");
    bool found = regex_match(regex, text, groups) == REGEX_MATCH;
    regex_free(regex);
    return found;
}
