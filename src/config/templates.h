/* Reading a key's template, with the parameters and the zone of the place where it stands. */
#pragma once

#include "config/settings.h"
#include "config/template/template.h"

/* Reports what is wrong with it, and gives an empty one then. `setting` needs no parameters. */
NEVER_NULL struct template *settings_template(const struct settings *settings, enum key key,
                                              struct template_setting setting,
                                              struct report *report);
