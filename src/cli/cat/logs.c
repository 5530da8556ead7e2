#include "cli/cat/logs.h"
