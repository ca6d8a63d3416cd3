#include "replayer/gdb/registers.h"

#include "replayer/gdb/fields.h"

#include <assert.h>
#include <string.h>

#define LARGEST_REGISTER 16
#define LONGEST_32BIT_RUN 8

/* One register, or with `count`, a numbered run whose name has the number before `suffix`. */
struct register_row {
    const char *name;
    const char *type;
    unsigned bits;
    size_t offset; /* in struct register_file */
    size_t size;   /* of what is there; the other bits are zero */
    const char *group;
    unsigned count;
    unsigned first;
    size_t stride;
    const char *suffix;
    enum {
        EITHER_MODE,
        MODE_32,
        MODE_64
    } mode;
};

struct feature {
    const char *name;
    const char *types;
    const struct register_row *rows;
    size_t row_count;
    bool is_system;
};

#define AT(member)                                    \
    .offset = offsetof(struct register_file, member), \
    .size = sizeof(((struct register_file *)0)->member)
#define PART(member, skipped, bytes) \
    .offset = offsetof(struct register_file, member) + (skipped), .size = (bytes)
#define ONLY_32 .mode = MODE_32
#define ONLY_64 .mode = MODE_64
#define FLOAT .group = "float"
#define SYSTEM .group = "system"
#define BIT_FIELD(name, bit) "<field name='" name "' start='" #bit "' end='" #bit "'/>"
#define LANES(id, type, count) "<vector id='" id "' type='" type "' count='" #count "'/>"
#define MEMBER(name, type) "<field name='" name "' type='" type "'/>"

// clang-format off
static const char core_types[] =
    "<flags id='i386_eflags' size='4'>"
    BIT_FIELD("CF", 0) BIT_FIELD("PF", 2) BIT_FIELD("AF", 4) BIT_FIELD("ZF", 6)
    BIT_FIELD("SF", 7) BIT_FIELD("TF", 8) BIT_FIELD("IF", 9) BIT_FIELD("DF", 10)
    BIT_FIELD("OF", 11) BIT_FIELD("NT", 14) BIT_FIELD("RF", 16) BIT_FIELD("VM", 17)
    BIT_FIELD("AC", 18) BIT_FIELD("VIF", 19) BIT_FIELD("VIP", 20) BIT_FIELD("ID", 21)
    "</flags>";

static const char sse_types[] =
    LANES("v4f", "ieee_single", 4) LANES("v2d", "ieee_double", 2) LANES("v16i8", "int8", 16)
    LANES("v8i16", "int16", 8) LANES("v4i32", "int32", 4) LANES("v2i64", "int64", 2)
    "<union id='vec128'>"
    MEMBER("v4_float", "v4f") MEMBER("v2_double", "v2d") MEMBER("v16_int8", "v16i8")
    MEMBER("v8_int16", "v8i16") MEMBER("v4_int32", "v4i32") MEMBER("v2_int64", "v2i64")
    MEMBER("uint128", "uint128")
    "</union>";
// clang-format on

static const struct register_row core_rows[] = {
    {"rax", "int64", 64, AT(main.gpr[RAX]), ONLY_64},
    {"rbx", "int64", 64, AT(main.gpr[RBX]), ONLY_64},
    {"rcx", "int64", 64, AT(main.gpr[RCX]), ONLY_64},
    {"rdx", "int64", 64, AT(main.gpr[RDX]), ONLY_64},
    {"rsi", "int64", 64, AT(main.gpr[RSI]), ONLY_64},
    {"rdi", "int64", 64, AT(main.gpr[RDI]), ONLY_64},
    {"rbp", "data_ptr", 64, AT(main.gpr[RBP]), ONLY_64},
    {"rsp", "data_ptr", 64, AT(main.gpr[RSP]), ONLY_64},
    {"r", "int64", 64, AT(main.gpr[R8]), .count = 8, .first = 8, .stride = 8, .suffix = "",
     ONLY_64},
    {"rip", "code_ptr", 64, AT(main.rip), ONLY_64},
    {"eax", "int32", 32, PART(main.gpr[RAX], 0, 4), ONLY_32},
    {"ecx", "int32", 32, PART(main.gpr[RCX], 0, 4), ONLY_32},
    {"edx", "int32", 32, PART(main.gpr[RDX], 0, 4), ONLY_32},
    {"ebx", "int32", 32, PART(main.gpr[RBX], 0, 4), ONLY_32},
    {"esp", "data_ptr", 32, PART(main.gpr[RSP], 0, 4), ONLY_32},
    {"ebp", "data_ptr", 32, PART(main.gpr[RBP], 0, 4), ONLY_32},
    {"esi", "int32", 32, PART(main.gpr[RSI], 0, 4), ONLY_32},
    {"edi", "int32", 32, PART(main.gpr[RDI], 0, 4), ONLY_32},
    {"eip", "code_ptr", 32, PART(main.rip, 0, 4), ONLY_32},
    {"eflags", "i386_eflags", 32, PART(main.rflags, 0, 4)},
    {"cs", "int32", 32, AT(main.cs)},
    {"ss", "int32", 32, AT(main.ss)},
    {"ds", "int32", 32, AT(other.ds)},
    {"es", "int32", 32, AT(other.es)},
    {"fs", "int32", 32, AT(other.fs)},
    {"gs", "int32", 32, AT(other.gs)},
    {"st", "i387_ext", 80, AT(other.fpu.st[0]), .count = 8, .stride = 10, .suffix = ""},
    {"fctrl", "int", 32, AT(other.fpu.x87_control), FLOAT},
    {"fstat", "int", 32, AT(other.fpu.x87_status), FLOAT},
    {"ftag", "int", 32, AT(other.fpu.x87_tags), FLOAT},
    {"fiseg", "int", 32, PART(other.fpu.x87_last_rip, 4, 4), FLOAT},
    {"fioff", "int", 32, PART(other.fpu.x87_last_rip, 0, 4), FLOAT},
    /* The CPU's model keeps neither the last operand nor the last opcode. */
    {"foseg", "int", 32, FLOAT},
    {"fooff", "int", 32, FLOAT},
    {"fop", "int", 32, FLOAT},
};

static const struct register_row sse_rows[] = {
    {"xmm", "vec128", 128, PART(other.fpu.ymm, 0, 16), .count = 16, .stride = 32, .suffix = ""},
    {"mxcsr", "int", 32, AT(other.fpu.mxcsr), .group = "vector"},
};

static const struct register_row linux_rows[] = {
    {"orig_rax", "int", 64, AT(orig_rax), SYSTEM, ONLY_64},
    {"orig_eax", "int", 32, PART(orig_rax, 0, 4), SYSTEM, ONLY_32},
};

static const struct register_row segment_rows[] = {
    {"fs_base", "int", 64, AT(main.fs_base), ONLY_64},
    {"gs_base", "int", 64, AT(main.gs_base), ONLY_64},
};

static const struct register_row avx_rows[] = {
    {"ymm", "uint128", 128, PART(other.fpu.ymm, 16, 16), .count = 16, .stride = 32, .suffix = "h"},
};

static const struct register_row system_rows[] = {
    {"k_gs_base", "uint64", 64, AT(main.kernel_gs_base), SYSTEM},
    {"cr0", "uint64", 64, AT(main.cr0), SYSTEM},
    {"cr2", "uint64", 64, AT(main.cr2), SYSTEM},
    {"cr3", "uint64", 64, AT(main.cr3), SYSTEM},
    {"cr4", "uint64", 64, AT(main.cr4), SYSTEM},
    {"cr8", "uint64", 64, AT(other.cr8), SYSTEM},
    {"efer", "uint64", 64, AT(other.efer), SYSTEM},
    {"xcr0", "uint64", 64, AT(other.xcr0), SYSTEM},
    {"lstar", "code_ptr", 64, AT(main.syscall_entry), SYSTEM, ONLY_64},
    {"gdt_base", "data_ptr", 64, AT(other.gdt_base), SYSTEM, ONLY_64},
    {"idt_base", "data_ptr", 64, AT(main.idt_base), SYSTEM, ONLY_64},
};

#define ROWS(table) .rows = (table), .row_count = ARRAY_SIZE(table)

static const struct feature features[] = {
    {"org.gnu.gdb.i386.core", core_types, ROWS(core_rows)},
    {"org.gnu.gdb.i386.sse", sse_types, ROWS(sse_rows)},
    {"org.gnu.gdb.i386.linux", "", ROWS(linux_rows)},
    {"org.gnu.gdb.i386.segments", "", ROWS(segment_rows)},
    {"org.gnu.gdb.i386.avx", "", ROWS(avx_rows)},
    {"recount.system", "", ROWS(system_rows), .is_system = true},
};

static unsigned row_length(const struct register_row *row, bool is_32bit)
{
    if (row->mode == (is_32bit ? MODE_64 : MODE_32)) {
        return 0;
    }
    unsigned length = row->count ? row->count : 1;
    return is_32bit ? min_u64(length, LONGEST_32BIT_RUN) : length;
}

static size_t feature_length(const struct feature *feature, bool is_32bit)
{
    size_t length = 0;
    for (size_t i = 0; i < feature->row_count; i++) {
        length += row_length(&feature->rows[i], is_32bit);
    }
    return length;
}

static void describe_row(struct buffer *xml, const struct register_row *row, bool is_32bit)
{
    for (unsigned i = 0; i < row_length(row, is_32bit); i++) {
        buffer_append_format(xml, "<reg name='%s", row->name);
        if (row->count) {
            buffer_append_format(xml, "%u%s", row->first + i, row->suffix);
        }
        buffer_append_format(xml, "' bitsize='%u' type='%s'", row->bits, row->type);
        if (row->group) {
            buffer_append_format(xml, " group='%s'", row->group);
        }
        fields_put_text(xml, "/>");
    }
}

void registers_describe(struct buffer *xml, bool is_32bit)
{
    buffer_append_format(xml,
                         "<?xml version='1.0'?><!DOCTYPE target SYSTEM 'gdb-target.dtd'><target>"
                         "<architecture>%s</architecture><osabi>GNU/Linux</osabi>",
                         is_32bit ? "i386" : "i386:x86-64");
    for (const struct feature *it = features; it < features + ARRAY_SIZE(features); it++) {
        if (!feature_length(it, is_32bit)) {
            continue;
        }
        buffer_append_format(xml, "<feature name='%s'>%s", it->name, it->types);
        for (size_t i = 0; i < it->row_count; i++) {
            describe_row(xml, &it->rows[i], is_32bit);
        }
        fields_put_text(xml, "</feature>");
    }
    fields_put_text(xml, "</target>");
}

size_t registers_count(bool is_32bit)
{
    size_t count = 0;
    for (const struct feature *it = features; it < features + ARRAY_SIZE(features); it++) {
        count += feature_length(it, is_32bit);
    }
    return count;
}

static void put_value(struct buffer *packet, const struct register_file *file,
                      const struct register_row *row, size_t index)
{
    uint8_t value[LARGEST_REGISTER] = {0};
    memcpy(value, (const uint8_t *)file + row->offset + index * row->stride, row->size);
    fields_put_hex(packet, value, row->bits / 8);
}

void registers_put(struct buffer *packet, const struct register_file *file, size_t number,
                   bool is_32bit)
{
    for (const struct feature *it = features; it < features + ARRAY_SIZE(features); it++) {
        for (const struct register_row *row = it->rows; row < it->rows + it->row_count; row++) {
            if (number >= row_length(row, is_32bit)) {
                number -= row_length(row, is_32bit);
                continue;
            }
            if (it->is_system && file->is_saved) {
                memset(buffer_extend(packet, row->bits / 4), 'x', row->bits / 4);
            } else {
                put_value(packet, file, row, number);
            }
            return;
        }
    }
    assert(!"no such register");
}
