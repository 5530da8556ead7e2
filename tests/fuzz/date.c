/* A date pattern on the first line, and then a time, read by that pattern and by none. */
#include "fuzz.h"

#include "../tools/properties.h"
#include "base/time/date_pattern.h"
#include "base/time/record_time.h"
#include "base/time/timestamp.h"

static void read_and_round_trip(struct slice text, const char *pattern)
{
    const int64_t now = 1773316800000;
    const int64_t year_10000 = 253402300800000;
    int64_t time = 0;
    int64_t again = 0;
    if (record_time_parse(text, pattern, ZONE_UTC, now, &time, &(struct error){0}) < 0 ||
        time < 0 || time >= year_10000)
        return;
    require(timestamp_parse_iso(slice_of(timestamp_format(time, ZONE_UTC).text), ZONE_UTC, &again));
    require(again == time);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice text = {(const char *)data, size};
    AUTO_FREE char *pattern = take_line(&text);
    struct date_fields fields;
    struct error error;
    if (date_pattern_check(pattern, &fields, &error) == 0)
        read_and_round_trip(text, pattern);
    read_and_round_trip(text, NULL);
    struct timestamp_memo memo = {0};
    require(reads_time_alike(&memo, slice_of(pattern), ZONE_UTC, &(bool){false}));
    require(reads_time_alike(&memo, text, ZONE_UTC, &(bool){false}));
    return 0;
}
