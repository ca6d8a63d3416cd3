/* The value of --net, in QEMU's notation. */
#pragma once

#include "cli/options.h"

option_parser option_network; /* struct network_settings */
