/* The formats are in Documentation/x86/orc-unwinder.rst, and in section 6.4 of DWARF 4. */
#include "analyzers/linux/symbols/orc.h"

#include "base/alloc.h"

#include <stdlib.h>
#include <string.h>

#define MAX_ENTRIES (1U << 22) /* in all tables together */
/* A debugger interprets a description from its start for every frame. */
#define MAX_ROWS_PER_DESCRIPTION 256

enum {
    ORC_UNDEFINED = 0,
    ORC_PREVIOUS_SP = 1,
    ORC_BP = 4,
    ORC_SP = 5,
    ORC_SP_INDIRECT = 9,
};

enum {
    DWARF_RBX = 3,
    DWARF_RBP = 6,
    DWARF_RSP = 7,
    DWARF_R12 = 12,
    DWARF_R15 = 15,
    DWARF_RETURN_ADDRESS = 16,
};

enum {
    DW_CFA_NOP = 0x00,
    DW_CFA_ADVANCE_LOC4 = 0x04,
    DW_CFA_RESTORE_EXTENDED = 0x06,
    DW_CFA_UNDEFINED = 0x07,
    DW_CFA_SAME_VALUE = 0x08,
    DW_CFA_DEF_CFA_EXPRESSION = 0x0f,
    DW_CFA_OFFSET_EXTENDED_SF = 0x11,
    DW_CFA_DEF_CFA_SF = 0x12,
    DW_CFA_ADVANCE_LOC = 0x40, /* plus a distance below 0x40 */
    DW_OP_DEREF = 0x06,
    DW_OP_CONST2S = 0x0b,
    DW_OP_PLUS = 0x22,
    DW_OP_BREG0 = 0x70,
};

struct orc_entry {
    int16_t sp_offset;
    int16_t bp_offset;
    uint16_t sp_base : 4;
    uint16_t bp_base : 4;
    uint16_t type : 3;
};

/* What holds from `address` up to the next row. */
struct row {
    gva_t address;
    struct orc_entry rule;
};

static void put_byte(struct buffer *out, uint8_t byte)
{
    buffer_append(out, &byte, sizeof(byte));
}

static void put_signed_leb128(struct buffer *out, int value)
{
    const int sign_bit = 0x40;
    const int more_bit = 0x80;
    for (; value < -sign_bit || value >= sign_bit; value >>= 7) {
        put_byte(out, value | more_bit);
    }
    put_byte(out, value & (more_bit - 1));
}

static void put_rule(struct buffer *out, uint8_t operation, uint8_t reg)
{
    put_byte(out, operation);
    put_byte(out, reg);
}

static void put_offset_rule(struct buffer *out, uint8_t operation, uint8_t reg, int offset)
{
    put_rule(out, operation, reg);
    put_signed_leb128(out, offset);
}

/* Records start with their length, and with a mark or the offset of their common part. */
static size_t begin_record(struct buffer *out, uint32_t common_part)
{
    const uint32_t header[] = {0, common_part};
    buffer_append(out, header, sizeof(header));
    return out->size - sizeof(header);
}

static void end_record(struct buffer *out, size_t start)
{
    while (out->size % sizeof(gva_t) != 0) {
        put_byte(out, DW_CFA_NOP);
    }
    uint32_t length = out->size - start - sizeof(length);
    memcpy(out->data + start, &length, sizeof(length));
}

static void put_common_part(struct buffer *out)
{
    /* The version, no augmentation, the units of code and of data, and the return column. */
    static const uint8_t header[] = {1, '\0', 1, 1, DWARF_RETURN_ADDRESS};
    size_t start = begin_record(out, UINT32_MAX);
    buffer_append(out, header, sizeof(header));
    put_offset_rule(out, DW_CFA_OFFSET_EXTENDED_SF, DWARF_RETURN_ADDRESS, -(int)sizeof(gva_t));
    put_rule(out, DW_CFA_SAME_VALUE, DWARF_RBP);
    /* ORC does not say where the other registers are saved. */
    put_rule(out, DW_CFA_UNDEFINED, DWARF_RBX);
    for (unsigned reg = DWARF_R12; reg <= DWARF_R15; reg++) {
        put_rule(out, DW_CFA_UNDEFINED, reg);
    }
    end_record(out, start);
}

static void put_advance(struct buffer *out, uint32_t distance)
{
    if (distance < DW_CFA_ADVANCE_LOC) {
        put_byte(out, DW_CFA_ADVANCE_LOC + distance);
    } else {
        put_byte(out, DW_CFA_ADVANCE_LOC4);
        buffer_append(out, &distance, sizeof(distance));
    }
}

static void put_frame_address(struct buffer *out, struct orc_entry rule)
{
    if (rule.sp_base != ORC_SP_INDIRECT) {
        put_offset_rule(out, DW_CFA_DEF_CFA_SF, rule.sp_base == ORC_BP ? DWARF_RBP : DWARF_RSP,
                        rule.sp_offset);
        return;
    }
    /* On an interrupt stack, whose top holds the stack pointer from before. */
    const uint8_t expression[] = {
        DW_OP_BREG0 + DWARF_RSP, 0,          DW_OP_DEREF, DW_OP_CONST2S, rule.sp_offset,
        rule.sp_offset >> 8,     DW_OP_PLUS,
    };
    put_byte(out, DW_CFA_DEF_CFA_EXPRESSION);
    put_byte(out, sizeof(expression));
    buffer_append(out, expression, sizeof(expression));
}

static bool has_caller(const struct orc_converter *converter, struct orc_entry rule)
{
    return rule.type == converter->call_type &&
           (rule.sp_base == ORC_SP || rule.sp_base == ORC_BP || rule.sp_base == ORC_SP_INDIRECT);
}

static void put_changes(struct orc_converter *converter, struct orc_entry before,
                        struct orc_entry rule)
{
    struct buffer *out = &converter->debug_frame;
    put_frame_address(out, rule);
    if (has_caller(converter, rule) != has_caller(converter, before)) {
        put_rule(out, has_caller(converter, rule) ? DW_CFA_RESTORE_EXTENDED : DW_CFA_UNDEFINED,
                 DWARF_RETURN_ADDRESS);
    }
    if (rule.bp_base == before.bp_base && rule.bp_offset == before.bp_offset) {
        return;
    }
    if (rule.bp_base == ORC_PREVIOUS_SP) {
        put_offset_rule(out, DW_CFA_OFFSET_EXTENDED_SF, DWARF_RBP, rule.bp_offset);
    } else {
        put_rule(out, rule.bp_base == ORC_UNDEFINED ? DW_CFA_SAME_VALUE : DW_CFA_UNDEFINED,
                 DWARF_RBP);
    }
}

/* Describes the code from the first row up to row `count`. */
static void put_description(struct orc_converter *converter, const struct row *rows, size_t count)
{
    struct buffer *out = &converter->debug_frame;
    size_t start = begin_record(out, 0);
    const uint64_t range[] = {rows[0].address, rows[count].address - rows[0].address};
    buffer_append(out, range, sizeof(range));
    struct row before = {rows[0].address, {.sp_base = ORC_SP, .type = converter->call_type}};
    for (size_t i = 0; i < count; before = rows[i++]) {
        put_advance(out, rows[i].address - before.address);
        put_changes(converter, before.rule, rows[i].rule);
    }
    end_record(out, start);
}

static struct row *read_rows(const struct kernel *kernel, struct orc_table table)
{
    int32_t *distances = alloc_resize(NULL, table.count, sizeof(*distances));
    struct orc_entry *entries = alloc_resize(NULL, table.count, sizeof(*entries));
    struct row *rows = NULL;
    if (kernel_try_read(kernel, table.addresses, distances, table.count * sizeof(*distances)) &&
        kernel_try_read(kernel, table.entries, entries, table.count * sizeof(*entries))) {
        rows = alloc_resize(NULL, table.count, sizeof(*rows));
        for (size_t i = 0; i < table.count; i++) {
            rows[i].address = table.addresses + i * sizeof(*distances) + distances[i];
            rows[i].rule = entries[i];
        }
    }
    free(distances);
    free(entries);
    return rows;
}

/* The numbers in an entry vary between kernels, but any function starts with the same rule. */
static void learn_format(struct orc_converter *converter, gva_t function, const struct row *rows,
                         size_t count)
{
    struct orc_entry rule = {0};
    for (size_t i = 0; i < count && rows[i].address <= function; i++) {
        rule = rows[i].rule;
    }
    if (rule.sp_base == ORC_SP && rule.sp_offset == sizeof(gva_t)) {
        converter->knows_format = true;
        converter->call_type = rule.type;
        put_common_part(&converter->debug_frame);
    }
}

/* Each description covers a stretch of code, and ends at the next row that marks a gap. */
static void put_descriptions(struct orc_converter *converter, const struct row *rows, size_t count)
{
    for (size_t first = 0, end; first + 1 < count; first = end) {
        end = first + 1;
        bool is_gap = rows[first].rule.sp_base == ORC_UNDEFINED;
        while (!is_gap && end + 1 < count && end - first < MAX_ROWS_PER_DESCRIPTION &&
               rows[end].rule.sp_base != ORC_UNDEFINED) {
            end++;
        }
        if (!is_gap && rows[end].address > rows[first].address) {
            put_description(converter, rows + first, end - first);
        }
    }
}

void orc_convert(struct orc_converter *converter, const struct kernel *kernel,
                 struct orc_table table)
{
    if (table.count == 0 || table.count > MAX_ENTRIES - converter->converted) {
        return;
    }
    struct row *rows = read_rows(kernel, table);
    if (rows && converter->converted == 0) {
        learn_format(converter, kernel_symbol(kernel, "schedule"), rows, table.count);
    }
    if (rows && converter->knows_format) {
        put_descriptions(converter, rows, table.count);
    }
    converter->converted += table.count;
    free(rows);
}
