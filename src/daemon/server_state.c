#include "daemon/server_state.h"

#include "base/assert.h"
#include "base/text.h"
#include "state/shared_state.h"

struct server_state *server_state_map(void)
{
    return shared_state_map(REGION_DAEMON, sizeof(struct server_state));
}

void server_state_stage_config(struct server_state *state, const struct config *config)
{
    struct kept_config *kept = &state->configs[!state->in_force];
    AUTO_FREE char *line = config->document ? json_line(config->document) : xstrdup("{}");
    ASSERT(strlen(line) < sizeof kept->document);
    text_format(kept->folder, sizeof kept->folder, "%s", config->folder);
    memcpy(kept->document, line, strlen(line) + 1);
}

void server_state_enforce_staged(struct server_state *state)
{
    state->in_force = !state->in_force;
}

struct setup server_state_setup(const struct server_state *state, bool staged,
                                const char *mountpoint, const struct strings *overrides,
                                struct report *report)
{
    const struct kept_config *kept = &state->configs[state->in_force ^ staged];
    json_auto_t *document = json_loads(kept->document, 0, NULL);
    if (!document)
        report_add(&report->errors, "the configuration in force cannot be read back");
    const char *path = *state->config_path ? state->config_path : NULL;
    struct config *config = config_in(kept->folder, path, document, overrides, report);
    config->mountpoint = mountpoint;
    config->source = state->source;
    return setup_of(config, report);
}
