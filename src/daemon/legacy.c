#include "daemon/legacy.h"

#include "os/estate.h"
#include "util/assert.h"
#include "util/text.h"

struct legacy *legacy_map(void)
{
    return estate_map(REGION_DAEMON, sizeof(struct legacy));
}

void legacy_stage_config(struct legacy *legacy, const struct config *config)
{
    struct kept_config *kept = &legacy->configs[!legacy->in_force];
    AUTO_FREE char *line = config->document ? json_line(config->document) : xstrdup("{}");
    ASSERT(strlen(line) < sizeof kept->document);
    text_format(kept->folder, sizeof kept->folder, "%s", config->folder);
    memcpy(kept->document, line, strlen(line) + 1);
}

void legacy_enforce_staged(struct legacy *legacy)
{
    legacy->in_force = !legacy->in_force;
}

struct setup legacy_setup(const struct legacy *legacy, bool staged, const char *mountpoint,
                          const struct strings *overrides, struct report *report)
{
    const struct kept_config *kept = &legacy->configs[legacy->in_force ^ staged];
    json_auto_t *document = json_loads(kept->document, 0, NULL);
    if (!document)
        report_add(&report->errors, "the configuration in force cannot be read back");
    const char *path = *legacy->config_path ? legacy->config_path : NULL;
    struct config *config = config_in(kept->folder, path, document, overrides, report);
    config->mountpoint = mountpoint;
    config->source = legacy->source;
    return setup_of(config, report);
}
