/* Cutting bytes into records, and reading their fields. */
#include "support.h"

#include <sys/mman.h>
#include <unistd.h>

#include "../tools/properties.h"
#include "base/records/json_vector.h"
#include "base/text.h"
#include "sink/route/router.h"
#include "sink/stream/splitter.h"

#define BY_K "sink.directory.template=${record:value('/k')}\nsink.error.directory.template=E\n"
#define DELIMITED BY_K "sink.data.format=delimited"
#define MULTI_LINE BY_K "sink.record.pattern=^(?<k>a)\nsink.record.start.pattern=^a"
#define PICK(seed, array) (array)[random_below(seed, COUNT_OF(array))]

/* Each record's directory, with a space behind it. */
static char *directories(const char *config, const char *input)
{
    AUTO_SETUP struct setup setup = setup_from("a", config, NULL);
    struct router router = {0};
    struct splitter splitter = {0};
    struct buffer found = {0};
    struct slice rest = slice_of(input);
    router_configure(&router, setup.profiles->list.items[0], "f", (struct identity){"", ""});
    for (struct cut cut;
         splitter_next(&splitter, router.profile, &router.fields.layout, rest, STREAM_CLOSED, &cut);
         rest = slice_from(rest, cut.bytes.size)) {
        router_route(&router, &cut, 0);
        if (router.route.outcome != OUTCOME_SKIPPED)
            buffer_printf(&found, "%s ", router.route.place.data);
    }
    router_free(&router);
    return buffer_take(&found);
}

TEST(records_as_people_save_them)
{
    static const char *const rows[][3] = {
        {DELIMITED, "k,n\na,1\nb,2", "a b "},
        {DELIMITED, UTF8_BOM "\"K\";\"n\"\r\n\"a\";1,5\r\n;\r\n\r\nb;2\r\n", "a  b "},
        {DELIMITED, "n\t k \n1,2\ta\n", "a "},
        {DELIMITED, "Export of today\n\nk,n\na,1\n", "a "},
        {DELIMITED, "sep=;\nk;n\na;1\n", "a "},
        {DELIMITED "\nsink.delimited.header=n,k", "1,a\n2,b\n", "a b "},
        {"sink.directory.template=${record:value('/"
         "1')}\nsink.data.format=delimited\nsink.delimited.header=none",
         "1;a\n2;b\n", "a b "},
        {DELIMITED "\nsink.record.skip.pattern=^#", "#x\nk,n\n#y\na,1\n", "a "},
        {BY_K, "[{\"k\":\"a]\"},\n {\"k\":\n2}, 3]\n", "a] 2 E "},
        {BY_K, "{\n  \"k\": 1\n}\n{\n  \"k\": 2\n}{\"k\":3}\n", "1 2 3 "},
        {BY_K, "{\"k\":\n{\"k\":1}\n{\"k\":2}\n", "E 1 2 "},
        {"sink.directory.template=${record:value(\"/l/'a.b/c d'\")}", "{\"l\":{\"a.b/c d\":1}}\n",
         "1 "},
        {DELIMITED, "k,n\na,1\nk,n\nb,2\n", "a b "},
        {DELIMITED, "k,n\n\"a\"\"b\",\"1\n2\"\n", "a\"b "},
        {DELIMITED, "k,n\na,\"stray\nb,2\nc,3\n", "E b c "},
        {DELIMITED, "n,k\n1\n1,a,extra\n1,b,\n", "E E b "},
        {DELIMITED, "x,y\n1,2\n", "E E "},
        {BY_K, UTF8_BOM "{\"k\":\"a\"}\r\n\n {\"k\" : 2} \n{\"k\":\"\\u00e9\"}", "a 2 é "},
        {BY_K, "{\"k\":\"a\"} x\n{\"k\":{}}\n{'k':1}\n{\"k\":\"\xff\"}\n{\"k\":1}\n", "E E E E 1 "},
        {MULTI_LINE, " orphan\na\n b\n c\na", "E a a "},
    };
    EACH (row, rows) {
        AUTO_FREE char *found = directories((*row)[0], (*row)[1]);
        assert_string_equal(found, (*row)[2]);
    }
}

TEST(records_do_not_depend_on_how_writes_cut_them)
{
    static const char *const configs[] = {"{}", BY_K, DELIMITED, MULTI_LINE};
    static const char *const tokens[] = {"a", "k",         ",", ";", "\"", "\n", "\r\n",
                                         " ", "{\"k\":1}", "{", "}", "[",  "]",  "sep=;"};
    uint64_t seed = 1;
    EACH (config, configs) {
        AUTO_SETUP struct setup setup = setup_from("a", *config, NULL);
        for (int round = 0; round < 3000; round++) {
            AUTO_BUFFER struct buffer data = {0};
            for (size_t count = random_below(&seed, 40); count > 0; count--)
                buffer_add_text(&data, PICK(&seed, tokens));
            if (!cuts_alike_in_pieces(setup.profiles->list.items[0], buffer_slice(&data),
                                      1 + random_below(&seed, 7)))
                fail_msg("%s\nwith: %s", *config, buffer_text(&data));
        }
    }
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static void add_json(struct buffer *out, uint64_t *seed, int depth)
{
    static const char *const keys[] = {
        "\"a\":",         "\"b\" : ", "\"\\u0061\":", "\"\":", "\"ab\":", "\"a long key\"\t:\r ",
        "\"a long kex\":"};
    static const char *const leaves[] = {
        "0",    "-1.5e+3", "12345678901234567890",  "true",           "false",
        "null", "\"\"",    "\"é and a long tail\"", "\"\\n\\\"\\/\"", "\"\\ud83d\\ude00\\u0000\""};
    size_t kind = depth == 0 ? 0 : depth > 3 ? 2 : random_below(seed, 4);
    if (kind > 1) {
        buffer_add_text(out, PICK(seed, leaves));
        return;
    }
    buffer_add_byte(out, "{["[kind]);
    for (size_t count = random_below(seed, 4); count > 0; count--) {
        buffer_add_text(out, kind == 0 ? PICK(seed, keys) : " ");
        add_json(out, seed, depth + 1);
        buffer_add_text(out, count > 1 ? "," : "");
    }
    buffer_add_byte(out, "}]"[kind]);
}

TEST(the_json_scanner_agrees_with_jansson)
{
    static const char damage[] = "{}[]\",:\\ 0e.-u\t\xc3\xff";
    enum { ROUNDS = 40000 };
    uint64_t seed = 1;
    int accepted = 0;
    for (int round = 0; round < ROUNDS; round++) {
        AUTO_BUFFER struct buffer record = {0};
        bool valid = false;
        add_json(&record, &seed, 0);
        if (round % 2)
            buffer_text(&record)[random_below(&seed, record.size)] = PICK(&seed, damage);
        if (!scans_like_jansson(buffer_slice(&record), &valid))
            fail_msg("%s", buffer_text(&record));
        accepted += valid;
    }
    assert_in_range(accepted, ROUNDS / 2, ROUNDS * 3 / 4);
}

/* A page between two that cannot be read. */
static int map_fenced_page(void **state)
{
    size_t size = (size_t)getpagesize();
    char *pages = mmap(NULL, 3 * size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *state = pages + size;
    return pages == MAP_FAILED ? -1 : mprotect(*state, size, PROT_READ | PROT_WRITE);
}

static int unmap_fenced_page(void **state)
{
    return munmap((char *)*state - getpagesize(), 3 * (size_t)getpagesize());
}

/* Against each fence, and `shift` bytes from the first. */
static void assert_scans_alike(char *page, struct slice record, size_t shift)
{
    size_t size = (size_t)getpagesize();
    assert_true(record.size + shift <= size);
    const size_t dirs[] = {0, shift, size - record.size};
    EACH (place, dirs) {
        memcpy(page + *place, record.data, record.size);
        if (!scans_alike_with_vectors((struct slice){page + *place, record.size}))
            fail_msg("at %zu: %.*s", *place, (int)record.size, record.data);
    }
}

TEST(vector_scanners_agree_on_seeded_records)
{
    static const char damage[] = "{}[]\",:\\ 0eE+.-utfn\t\n\x1f\x7f\x80\xc3\xff";
    uint64_t seed = 2;
#ifdef __x86_64__
    assert_non_null(json_vector_scanner_at(0));
#endif
    for (int round = getenv("SETTLEFS_LONG") ? 3000000 : 60000; round > 0; round--) {
        AUTO_BUFFER struct buffer record = {0};
        buffer_add(&record, " \t", random_below(&seed, 3));
        add_json(&record, &seed, 0);
        buffer_add(&record, "\r\n}", random_below(&seed, 4));
        for (size_t count = random_below(&seed, 3); count > 0; count--)
            record.data[random_below(&seed, record.size)] = PICK(&seed, damage);
        if (round % 8 == 0)
            record.size = random_below(&seed, record.size);
        assert_scans_alike(*state, buffer_slice(&record), random_below(&seed, 64));
    }
}

TEST(vector_scanners_agree_wherever_a_string_has_a_special_byte)
{
    static const char *const specials[] = {
        "",     "\"",   "\\", "\\\\", "\\\"", "\\u00e9",      "\\ud83d",         "\\x",
        "\x1f", "\x7f", "é",  "\xc3", "\x80", "\xed\xa0\x80", "\xf0\x9f\x98\x80"};
    static const char *const endings[] = {"\"}", "}", "\",\"b\":{\"a\":\"\\t\"}}\n"};
    EACH (special, specials)
        EACH (ending, endings)
            for (int before = 0; before <= 66; before++)
                for (int after = 0; after <= 34; after++) {
                    char record[160];
                    text_format(record, sizeof record, "{\"a\":\"%*s%s%*s%s", before, "", *special,
                                after, "", *ending);
                    assert_scans_alike(*state, slice_of(record), (size_t)(before + after) % 64);
                }
}

TEST(vector_scanners_agree_on_every_byte_and_depth)
{
    static const char whole[] =
        "{\"a\": \"a text longer than one vector is wide\",\"b\":[-1.5e3,true,false,null]}";
    for (size_t at = 0; at < strlen(whole); at++)
        for (int byte = 0; byte <= UINT8_MAX; byte++) {
            AUTO_FREE char *record = xstrdup(whole);
            record[at] = (char)byte;
            assert_scans_alike(*state, (struct slice){record, strlen(whole)}, at);
            assert_scans_alike(*state, (struct slice){record, at + 1}, at);
        }
    for (size_t depth = JSON_MAX_DEPTH - 2; depth <= JSON_MAX_DEPTH + 1; depth++) {
        AUTO_BUFFER struct buffer record = {0};
        buffer_add_text(&record, "{\"b\":");
        for (size_t i = 0; i < 2 * depth; i++)
            buffer_add_byte(&record, i < depth ? '[' : ']');
        buffer_add_byte(&record, '}');
        assert_scans_alike(*state, buffer_slice(&record), 1);
    }
}

TEST(remembered_places_are_not_mixed_up)
{
    AUTO_BUFFER struct buffer input = {0};
    AUTO_BUFFER struct buffer expected = {0};
    uint64_t seed = 3;
    for (int round = 0; round < 20000; round++) {
        size_t k = random_below(&seed, round % 2 ? 12 : 600);
        size_t l = random_below(&seed, 12);
        int width = 1 + (int)(k % 7 * (k % 5) * 6);
        buffer_printf(&input, "{\"k\":\"%0*zu\",\"l\":\"%0*zu\"}\n", width, k, width, l);
        buffer_printf(&expected, "%0*zu/%0*zu ", width, k, width, l);
    }
    AUTO_FREE char *found = directories(
        "sink.directory.template=${record:value('/k')}/${record:value('/l')}", buffer_text(&input));
    assert_true(text_equals(found, buffer_text(&expected)));
}

#define FENCED(test) cmocka_unit_test_setup_teardown(test, map_fenced_page, unmap_fenced_page)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(records_as_people_save_them),
        cmocka_unit_test(records_do_not_depend_on_how_writes_cut_them),
        cmocka_unit_test(the_json_scanner_agrees_with_jansson),
        FENCED(vector_scanners_agree_on_seeded_records),
        FENCED(vector_scanners_agree_wherever_a_string_has_a_special_byte),
        FENCED(vector_scanners_agree_on_every_byte_and_depth),
        cmocka_unit_test(remembered_places_are_not_mixed_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
