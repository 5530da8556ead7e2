/* A stream of records, in each format. */
#include "fuzz.h"

#include "../tools/properties.h"

static const struct profiles *each_format(void)
{
    static struct profiles *profiles;
    if (profiles)
        return profiles;
    struct report report = {0};
    json_auto_t *document =
        json_pack("{ss s{s{ss} s{ss ss}}}", "sink.directory.template", "${record:value('/a')}",
                  "sinks", "csv", "sink.data.format", "delimited", "text", "sink.record.pattern",
                  "(?<a>a.)", "sink.record.start.pattern", "^a");
    struct config *config = config_from(NULL, document, NULL, &report);
    profiles = profiles_new(config, &report);
    config_free(config);
    require(report_finish(&report));
    return profiles;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct slice input = {(const char *)data, size};
    const struct profiles *profiles = each_format();
    for (size_t i = 0; i < profiles->list.count; i++)
        require(cuts_alike_in_pieces(profiles->list.items[i], input, 1 + size % 7));
    require(scans_like_jansson(input, &(bool){false}));
    require(scans_alike_with_vectors(input));
    return 0;
}
