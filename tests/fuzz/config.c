/* A configuration file, which is either read or refused with a reason. */
#include "fuzz.h"

#include "config/document.h"
#include "sink/route/profile.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct report report = {0};
    json_auto_t *document = document_parse("f", (struct slice){(const char *)data, size}, &report);
    require(document || report.errors.count > 0);
    /* No rules are built, since a strategy's name can load any library on this machine. */
    struct config *config = config_from(NULL, document, NULL, &report);
    profiles_release(profiles_new(config, &report));
    config_free(config);
    report_free(&report);
    return 0;
}
