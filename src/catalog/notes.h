#pragma once

#include "state/shared_layouts.h"
