/* The ACPI namespace: the processor, the PCI bus, the fixed devices and the soft-off state. */
#pragma once

#include "base/buffer.h"

/* Appends the body of the DSDT. */
void dsdt_build(struct buffer *aml);
