#include "machine/boot/aml.h"

#include <assert.h>
#include <string.h>

#define NAME_SIZE 4

#define OP_ONE 0x01
#define OP_NAME 0x08
#define OP_DWORD 0x0c
#define OP_STRING 0x0d
#define OP_SCOPE 0x10
#define OP_BUFFER 0x11
#define OP_PACKAGE 0x12
#define OP_EXTENDED 0x5b
#define OP_EXTENDED_DEVICE 0x82

/* Every length takes the two-byte form, which holds 12 bits, so it can be filled in afterwards. */
#define LENGTH_SIZE 2
#define LENGTH_ONE_MORE_BYTE 0x40
#define LENGTH_LIMIT 0x1000

#define RESOURCE_IRQ 0x22
#define RESOURCE_PORTS 0x47
#define RESOURCE_END 0x79
#define RESOURCE_FIXED_MEMORY 0x86
#define RESOURCE_WINDOW_32 0x87
#define RESOURCE_WINDOW_16 0x88

#define PORTS_DECODE_16 0x01
#define PORTS_ENTIRE_RANGE 0x03
#define MEMORY_WRITABLE 0x01
#define WINDOW_FIXED_ENDS 0x0c
#define PNP_VENDOR 0x41d0 /* "PNP", at five bits a letter */

static void put(struct buffer *aml, uint32_t value, size_t size)
{
    buffer_append(aml, &value, size);
}

static void put_name(struct buffer *aml, const char *name)
{
    assert(strlen(name) == NAME_SIZE);
    buffer_append(aml, name, NAME_SIZE);
}

static size_t begin(struct buffer *aml, uint8_t opcode)
{
    put(aml, opcode, 1);
    put(aml, 0, LENGTH_SIZE);
    return aml->size - LENGTH_SIZE;
}

void aml_end(struct buffer *aml, size_t mark)
{
    size_t length = aml->size - mark;
    assert(length < LENGTH_LIMIT);
    aml->data[mark] = LENGTH_ONE_MORE_BYTE | length % 16;
    aml->data[mark + 1] = length / 16;
}

size_t aml_begin_scope(struct buffer *aml, const char *name)
{
    size_t mark = begin(aml, OP_SCOPE);
    put_name(aml, name);
    return mark;
}

size_t aml_begin_device(struct buffer *aml, const char *name)
{
    put(aml, OP_EXTENDED, 1);
    size_t mark = begin(aml, OP_EXTENDED_DEVICE);
    put_name(aml, name);
    return mark;
}

size_t aml_begin_package(struct buffer *aml, uint8_t element_count)
{
    size_t mark = begin(aml, OP_PACKAGE);
    put(aml, element_count, 1);
    return mark;
}

void aml_name(struct buffer *aml, const char *name)
{
    put(aml, OP_NAME, 1);
    put_name(aml, name);
}

void aml_integer(struct buffer *aml, uint32_t value)
{
    if (value <= OP_ONE) {
        put(aml, value, 1); /* Zero and One are their own opcodes */
    } else {
        put(aml, OP_DWORD, 1);
        put(aml, value, sizeof(value));
    }
}

void aml_string(struct buffer *aml, const char *text)
{
    put(aml, OP_STRING, 1);
    buffer_append(aml, text, strlen(text) + 1);
}

void aml_pnp_id(struct buffer *aml, uint16_t product)
{
    aml_integer(aml, __builtin_bswap32((uint32_t)PNP_VENDOR << 16 | product));
}

size_t aml_begin_resources(struct buffer *aml)
{
    size_t mark = begin(aml, OP_BUFFER);
    put(aml, OP_DWORD, 1);
    put(aml, 0, sizeof(uint32_t)); /* the buffer's size */
    return mark;
}

void aml_end_resources(struct buffer *aml, size_t mark)
{
    put(aml, RESOURCE_END, 1);
    put(aml, 0, 1); /* no checksum */
    size_t size_offset = mark + LENGTH_SIZE + 1;
    uint32_t size = aml->size - size_offset - sizeof(size);
    memcpy(aml->data + size_offset, &size, sizeof(size));
    aml_end(aml, mark);
}

void aml_ports(struct buffer *aml, uint16_t first, uint8_t count)
{
    put(aml, RESOURCE_PORTS, 1);
    put(aml, PORTS_DECODE_16, 1);
    put(aml, first, sizeof(first)); /* the lowest base */
    put(aml, first, sizeof(first)); /* the highest base */
    put(aml, 1, 1);                 /* alignment */
    put(aml, count, sizeof(count));
}

void aml_irq(struct buffer *aml, unsigned irq)
{
    put(aml, RESOURCE_IRQ, 1);
    put(aml, BIT(irq), sizeof(uint16_t));
}

void aml_memory(struct buffer *aml, uint32_t address, uint32_t size)
{
    put(aml, RESOURCE_FIXED_MEMORY, 1);
    put(aml, 1 + sizeof(address) + sizeof(size), sizeof(uint16_t));
    put(aml, MEMORY_WRITABLE, 1);
    put(aml, address, sizeof(address));
    put(aml, size, sizeof(size));
}

void aml_window(struct buffer *aml, enum aml_window type, uint32_t first, uint32_t count)
{
    static const uint8_t type_flags[] = {[AML_WINDOW_MEMORY] = MEMORY_WRITABLE,
                                         [AML_WINDOW_PORTS] = PORTS_ENTIRE_RANGE,
                                         [AML_WINDOW_BUSES] = 0};
    const uint8_t header[] = {type, WINDOW_FIXED_ENDS, type_flags[type]};
    /* Granularity, minimum, maximum, translation and length. */
    const uint32_t fields[] = {0, first, first + count - 1, 0, count};
    size_t width = type == AML_WINDOW_MEMORY ? sizeof(uint32_t) : sizeof(uint16_t);

    put(aml, type == AML_WINDOW_MEMORY ? RESOURCE_WINDOW_32 : RESOURCE_WINDOW_16, 1);
    put(aml, sizeof(header) + ARRAY_SIZE(fields) * width, sizeof(uint16_t));
    buffer_append(aml, header, sizeof(header));
    for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
        put(aml, fields[i], width);
    }
}
