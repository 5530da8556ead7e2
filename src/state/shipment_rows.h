#pragma once

#define SHIPMENT_ROWS_FORMAT_2 ""
