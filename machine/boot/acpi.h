/* The ACPI tables, which are the same for every configuration. */
#pragma once

#include "base/buffer.h"

/* In the BIOS area, where a system that is not told the address searches for the root pointer. */
#define ACPI_ADDRESS 0xe0000

/* Fills an empty buffer with what belongs at ACPI_ADDRESS. The root pointer comes first. */
void acpi_build(struct buffer *image);
