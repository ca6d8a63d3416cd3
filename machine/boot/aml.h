/*
 * Writes ACPI Machine Language (ACPI 6.4, chapter 20) and resource descriptors (section 6.4):
 * the few static objects that the DSDT needs. A name is one segment of four characters.
 */
#pragma once

#include "base/buffer.h"

/* Each aml_begin_*() opens an object, and returns the mark that closes it. */
size_t aml_begin_scope(struct buffer *aml, const char *name);
size_t aml_begin_device(struct buffer *aml, const char *name);
size_t aml_begin_package(struct buffer *aml, uint8_t element_count);
void aml_end(struct buffer *aml, size_t mark);

/* Names the object that comes next. */
void aml_name(struct buffer *aml, const char *name);
void aml_integer(struct buffer *aml, uint32_t value);
void aml_string(struct buffer *aml, const char *text);

/* The compressed form of "PNPxxxx", where `product` is the four hexadecimal digits. */
void aml_pnp_id(struct buffer *aml, uint16_t product);

/* A resource template, which holds the descriptors below. */
size_t aml_begin_resources(struct buffer *aml);
void aml_end_resources(struct buffer *aml, size_t mark);

void aml_ports(struct buffer *aml, uint16_t first, uint8_t count);
void aml_irq(struct buffer *aml, unsigned irq); /* edge-triggered, active high */
void aml_memory(struct buffer *aml, uint32_t address, uint32_t size);

/* A range that a bridge passes on to its bus. The values are ACPI's resource types. */
enum aml_window {
    AML_WINDOW_MEMORY,
    AML_WINDOW_PORTS,
    AML_WINDOW_BUSES,
};
void aml_window(struct buffer *aml, enum aml_window type, uint32_t first, uint32_t count);
