#include "state/shipment_rows.h"
