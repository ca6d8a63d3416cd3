#include "machine/cpu/model.h"

#include "machine/cpu/x86.h"

#include <cpuid.h>
#include <string.h>

#define CPUID_VENDOR 0
#define CPUID_CACHE_DESCRIPTORS 2
#define CPUID_CACHES 4
#define CPUID_POWER 6
#define CPUID_MORE_FEATURES 7
#define CPUID_TOPOLOGY 0xb
#define CPUID_TSC_RATIO 0x15
#define CPUID_FREQUENCIES 0x16
#define CPUID_HYPERVISOR 0x40000000
#define CPUID_HYPERVISOR_FEATURES 0x40000001
#define CPUID_EXTENDED 0x80000000
#define CPUID_EXTENDED_FEATURES 0x80000001
#define CPUID_BRAND_FIRST 0x80000002
#define CPUID_BRAND_LAST 0x80000004
#define CPUID_L2_CACHE 0x80000006
#define CPUID_EXTENDED_POWER 0x80000007
#define CPUID_ADDRESS_SIZES 0x80000008

/* Family 6, model 0x60: no product has that number, so no guest applies a product's quirks. */
#define SIGNATURE 0x60600
#define LINEAR_ADDRESS_BITS 48
#define CACHE_LINE_SIZE 64
#define CACHE_WAYS 8
#define L2_CACHE_SIZE MIB
#define XSAVE_BASE_SIZE 576
#define XSAVE_AVX_SIZE 256
#define HZ_PER_MHZ 1000000

/* The CPUID registers that hold feature bits. */
enum feature_word {
    LEAF1_ECX,
    LEAF1_EDX,
    LEAF7_EBX,
    LEAF7_ECX,
    LEAF7_EDX,
    EXTENDED_ECX,
    EXTENDED_EDX,
    FEATURE_WORD_COUNT,
};

struct feature {
    const char *name;
    enum feature_word word;
    unsigned bit;
};

/* Features whose instructions the host runs for the guest, or that translated code needs. */
static const struct feature native_features[] = {
    {"fpu", LEAF1_EDX, 0},     {"cx8", LEAF1_EDX, 8},      {"cmov", LEAF1_EDX, 15},
    {"mmx", LEAF1_EDX, 23},    {"fxsr", LEAF1_EDX, 24},    {"sse", LEAF1_EDX, 25},
    {"sse2", LEAF1_EDX, 26},   {"sse3", LEAF1_ECX, 0},     {"ssse3", LEAF1_ECX, 9},
    {"fma", LEAF1_ECX, 12},    {"cx16", LEAF1_ECX, 13},    {"sse4.1", LEAF1_ECX, 19},
    {"sse4.2", LEAF1_ECX, 20}, {"movbe", LEAF1_ECX, 22},   {"popcnt", LEAF1_ECX, 23},
    {"xsave", LEAF1_ECX, 26},  {"avx", LEAF1_ECX, 28},     {"f16c", LEAF1_ECX, 29},
    {"bmi1", LEAF7_EBX, 3},    {"avx2", LEAF7_EBX, 5},     {"bmi2", LEAF7_EBX, 8},
    {"lahf", EXTENDED_ECX, 0}, {"lzcnt", EXTENDED_ECX, 5},
};

/* Features that are supplied in software, on any host. */
static const struct feature emulated_features[] = {
    {"de", LEAF1_EDX, 2},
    {"pse", LEAF1_EDX, 3},
    {"tsc", LEAF1_EDX, 4},
    {"msr", LEAF1_EDX, 5},
    {"pae", LEAF1_EDX, 6},
    {"mce", LEAF1_EDX, 7},
    {"apic", LEAF1_EDX, 9},
    {"sep", LEAF1_EDX, 11},
    {"pge", LEAF1_EDX, 13},
    {"mca", LEAF1_EDX, 14},
    {"pat", LEAF1_EDX, 16},
    {"clflush", LEAF1_EDX, 19},
    {"x2apic", LEAF1_ECX, 21},
    {"tsc_deadline", LEAF1_ECX, 24},
    {"rdrand", LEAF1_ECX, 30},
    {"hypervisor", LEAF1_ECX, 31},
    {"fsgsbase", LEAF7_EBX, 0},
    {"tsc_adjust", LEAF7_EBX, 1},
    {"fdp_excptn_only", LEAF7_EBX, 6},
    {"smep", LEAF7_EBX, 7},
    {"erms", LEAF7_EBX, 9},
    {"zero_fcs_fds", LEAF7_EBX, 13},
    {"rdseed", LEAF7_EBX, 18},
    {"smap", LEAF7_EBX, 20},
    {"umip", LEAF7_ECX, 2},
    {"rdpid", LEAF7_ECX, 22},
    {"fsrm", LEAF7_EDX, 4},
    {"spec_ctrl", LEAF7_EDX, 26},
    {"stibp", LEAF7_EDX, 27},
    {"arch_capabilities", LEAF7_EDX, 29},
    {"prefetchw", EXTENDED_ECX, 8},
    {"syscall", EXTENDED_EDX, 11},
    {"nx", EXTENDED_EDX, 20},
    {"pdpe1gb", EXTENDED_EDX, 26},
    {"rdtscp", EXTENDED_EDX, 27},
    {"lm", EXTENDED_EDX, 29},
};

static const struct feature options[CPU_OPTION_COUNT] = {
    [CPU_OPTION_AES] = {"aes", LEAF1_ECX, 25},
    [CPU_OPTION_PCLMUL] = {"pclmul", LEAF1_ECX, 1},
    [CPU_OPTION_ADX] = {"adx", LEAF7_EBX, 19},
    [CPU_OPTION_SHA] = {"sha", LEAF7_EBX, 29},
};

const char *cpu_option_name(enum cpu_option option)
{
    return options[option].name;
}

bool cpu_option_from_name(const char *name, enum cpu_option *option)
{
    for (unsigned i = 0; i < CPU_OPTION_COUNT; i++) {
        if (strcmp(name, options[i].name) == 0) {
            *option = i;
            return true;
        }
    }
    return false;
}

static struct cpuid_result host_cpuid(uint32_t leaf)
{
    struct cpuid_result result = {0};
    __get_cpuid_count(leaf, 0, &result.eax, &result.ebx, &result.ecx, &result.edx);
    return result;
}

struct host_features {
    uint32_t words[FEATURE_WORD_COUNT];
};

static struct host_features read_host_features(void)
{
    struct cpuid_result basic = host_cpuid(CPUID_FEATURES);
    struct cpuid_result more = host_cpuid(CPUID_MORE_FEATURES);
    struct cpuid_result extended = host_cpuid(CPUID_EXTENDED_FEATURES);
    return (struct host_features){{
        [LEAF1_ECX] = basic.ecx,
        [LEAF1_EDX] = basic.edx,
        [LEAF7_EBX] = more.ebx,
        [LEAF7_ECX] = more.ecx,
        [LEAF7_EDX] = more.edx,
        [EXTENDED_ECX] = extended.ecx,
        [EXTENDED_EDX] = extended.edx,
    }};
}

static bool host_has(const struct host_features *host, const struct feature *feature)
{
    return host->words[feature->word] & BIT(feature->bit);
}

struct cpu_model cpu_model_default(void)
{
    struct host_features host = read_host_features();
    struct cpu_model model = {0};
    for (unsigned i = 0; i < CPU_OPTION_COUNT; i++) {
        if (i != CPU_OPTION_SHA && host_has(&host, &options[i])) {
            model.options |= BIT(i);
        }
    }
    return model;
}

static bool host_has_enabled_avx(const struct host_features *host)
{
    if (!(host->words[LEAF1_ECX] & bit_OSXSAVE)) {
        return false;
    }
    uint32_t low;
    uint32_t high;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return (low & XCR0_SSE) && (low & XCR0_AVX);
}

/* Sets every flag that sahf can, runs `instruction`, and gives what lahf then sees. */
#define FLAGS_AFTER(instruction, left, right)              \
    ({                                                     \
        uint32_t ax = UINT16_MAX;                          \
        uint32_t operand = (left);                         \
        __asm__ volatile("sahf\n\t" instruction "\n\tlahf" \
                         : "+a"(ax), "+r"(operand)         \
                         : "r"((uint32_t)(right))          \
                         : "cc");                          \
        ax >> 8;                                           \
    })

static bool host_lahf_works(void)
{
    return FLAGS_AFTER("cmp %2, %1", 0, 1) ==
               (FLAG_SF | FLAG_AF | FLAG_PF | FLAG_FIXED | FLAG_CF) &&
           FLAGS_AFTER("cmp %2, %1", 1, 1) == (FLAG_ZF | FLAG_PF | FLAG_FIXED);
}

/* AF can only depend on the operands' low five bits, so this tries them all. */
static bool host_logic_clears_af(void)
{
    const uint32_t values = 32;
    uint32_t flags = 0;
    for (uint32_t i = 0; i < values * values; i++) {
        flags |= FLAGS_AFTER("and %2, %1", i / values, i % values);
        flags |= FLAGS_AFTER("or %2, %1", i / values, i % values);
        flags |= FLAGS_AFTER("xor %2, %1", i / values, i % values);
        flags |= FLAGS_AFTER("test %2, %1", i / values, i % values);
    }
    return !(flags & FLAG_AF);
}

struct error *cpu_model_check_host(struct cpu_model model)
{
    struct host_features host = read_host_features();
    for (size_t i = 0; i < ARRAY_SIZE(native_features); i++) {
        if (!host_has(&host, &native_features[i])) {
            return error_new(ERROR_FAILED, "this host's CPU lacks %s: use an x86-64-v3 host",
                             native_features[i].name);
        }
    }
    for (unsigned i = 0; i < CPU_OPTION_COUNT; i++) {
        if (cpu_model_has(model, i) && !host_has(&host, &options[i])) {
            return error_new(ERROR_FAILED, "this host's CPU lacks %s, which the guest's CPU has",
                             options[i].name);
        }
    }
    if (!host_has_enabled_avx(&host)) {
        return error_new(ERROR_FAILED, "this host's kernel has not enabled avx");
    }
    if (!host_lahf_works()) {
        return error_new(ERROR_FAILED, "this host's CPU gives wrong results for lahf");
    }
    if (!host_logic_clears_af()) {
        return error_new(ERROR_FAILED, "this host's CPU does not clear AF in logic instructions");
    }
    return NULL;
}

static uint32_t bits_in_word(const struct feature *features, size_t count, enum feature_word word)
{
    uint32_t bits = 0;
    for (size_t i = 0; i < count; i++) {
        bits |= features[i].word == word ? BIT(features[i].bit) : 0;
    }
    return bits;
}

static uint32_t feature_bits(struct cpu_model model, enum feature_word word)
{
    uint32_t bits = bits_in_word(native_features, ARRAY_SIZE(native_features), word) |
                    bits_in_word(emulated_features, ARRAY_SIZE(emulated_features), word);
    for (unsigned i = 0; i < CPU_OPTION_COUNT; i++) {
        bits |= cpu_model_has(model, i) ? bits_in_word(&options[i], 1, word) : 0;
    }
    return bits;
}

/* Four characters of `text`, as a register holds them. */
static uint32_t text_word(const char *text, size_t index)
{
    uint32_t word;
    memcpy(&word, text + index * sizeof(word), sizeof(word));
    return word;
}

static struct cpuid_result vendor_leaf(void)
{
    static const char vendor[] = "GenuineIntel";
    return (struct cpuid_result){.eax = CPUID_FREQUENCIES,
                                 .ebx = text_word(vendor, 0),
                                 .edx = text_word(vendor, 1),
                                 .ecx = text_word(vendor, 2)};
}

/* Linux uses x2APIC without interrupt remapping only under a hypervisor that it knows. */
static struct cpuid_result hypervisor_leaf(void)
{
    static const char name[12] = "KVMKVMKVM";
    return (struct cpuid_result){CPUID_HYPERVISOR_FEATURES, text_word(name, 0), text_word(name, 1),
                                 text_word(name, 2)};
}

static struct cpuid_result brand_leaf(size_t part)
{
    static const char brand[48] = "recount virtual CPU";
    struct cpuid_result result;
    memcpy(&result, brand + part * sizeof(result), sizeof(result));
    return result;
}

/* C libraries choose how to copy memory by these sizes, so they are ordinary ones. */
static struct cpuid_result cache_leaf(uint32_t index)
{
    enum {
        DATA = 1,
        INSTRUCTION,
        UNIFIED,
        LEVEL_SHIFT = 5,
        SELF_INITIALIZING = 0x100
    };
    enum {
        WAYS_SHIFT = 22
    };
    static const struct {
        uint32_t type;
        uint32_t level;
        uint32_t size;
    } caches[] = {
        {DATA, 1, 32 * KIB},
        {INSTRUCTION, 1, 32 * KIB},
        {UNIFIED, 2, L2_CACHE_SIZE},
        {UNIFIED, 3, 32 * MIB},
    };
    if (index >= ARRAY_SIZE(caches)) {
        return (struct cpuid_result){0};
    }
    return (struct cpuid_result){
        .eax = caches[index].type | caches[index].level << LEVEL_SHIFT | SELF_INITIALIZING,
        .ebx = (CACHE_WAYS - 1) << WAYS_SHIFT | (CACHE_LINE_SIZE - 1),
        .ecx = caches[index].size / (CACHE_WAYS * CACHE_LINE_SIZE) - 1,
    };
}

static struct cpuid_result more_features_leaf(struct cpu_model model, uint32_t subleaf)
{
    enum {
        CONTROLS_SUBLEAF = 2,
        BHI_CTRL = 0x10
    };
    if (subleaf == 0) {
        return (struct cpuid_result){CONTROLS_SUBLEAF, feature_bits(model, LEAF7_EBX),
                                     feature_bits(model, LEAF7_ECX),
                                     feature_bits(model, LEAF7_EDX)};
    }
    return (struct cpuid_result){.edx = subleaf == CONTROLS_SUBLEAF ? BHI_CTRL : 0};
}

/* One thread (level 0, type 1) in one core (level 1, type 2). */
static struct cpuid_result topology_leaf(uint8_t level)
{
    bool exists = level <= 1;
    return (struct cpuid_result){.ebx = exists, .ecx = (exists ? (level + 1) << 8 : 0) | level};
}

static struct cpuid_result xsave_leaf(uint32_t subleaf)
{
    if (subleaf == 0) {
        return (struct cpuid_result){.eax = XCR0_X87 | XCR0_SSE | XCR0_AVX,
                                     .ebx = XSAVE_BASE_SIZE,
                                     .ecx = XSAVE_BASE_SIZE + XSAVE_AVX_SIZE};
    }
    if (subleaf == __builtin_ctz(XCR0_AVX)) {
        return (struct cpuid_result){.eax = XSAVE_AVX_SIZE, .ebx = XSAVE_BASE_SIZE};
    }
    return (struct cpuid_result){0};
}

static struct cpuid_result basic_leaf(struct cpu_model model, uint32_t leaf, uint32_t subleaf)
{
    enum {
        ONE_THREAD = 0x10000,
        SEE_LEAF_4 = 0xff01,
        ALWAYS_RUNNING_APIC_TIMER = 4
    };
    const uint32_t mhz = CPU_TSC_HZ / HZ_PER_MHZ;
    switch (leaf) {
    case CPUID_VENDOR:
        return vendor_leaf();
    case CPUID_FEATURES:
        return (struct cpuid_result){SIGNATURE, ONE_THREAD | (CACHE_LINE_SIZE / 8) << 8,
                                     feature_bits(model, LEAF1_ECX),
                                     feature_bits(model, LEAF1_EDX)};
    case CPUID_CACHE_DESCRIPTORS:
        return (struct cpuid_result){.eax = SEE_LEAF_4};
    case CPUID_CACHES:
        return cache_leaf(subleaf);
    case CPUID_POWER:
        return (struct cpuid_result){.eax = ALWAYS_RUNNING_APIC_TIMER};
    case CPUID_MORE_FEATURES:
        return more_features_leaf(model, subleaf);
    case CPUID_TOPOLOGY:
        return topology_leaf(subleaf);
    case CPUID_XSAVE:
        return xsave_leaf(subleaf);
    case CPUID_TSC_RATIO:
        return (struct cpuid_result){1, CPU_TSC_HZ / CPU_CRYSTAL_HZ, CPU_CRYSTAL_HZ, 0};
    case CPUID_FREQUENCIES:
        return (struct cpuid_result){mhz, mhz, CPU_CRYSTAL_HZ / HZ_PER_MHZ, 0};
    default:
        return (struct cpuid_result){0};
    }
}

struct cpuid_result cpu_model_cpuid(struct cpu_model model, uint32_t leaf, uint32_t subleaf)
{
    enum {
        EIGHT_WAYS = 0x6000,
        INVARIANT_TSC = 0x100
    };
    switch (leaf) {
    case CPUID_HYPERVISOR:
        return hypervisor_leaf();
    case CPUID_EXTENDED:
        return (struct cpuid_result){.eax = CPUID_ADDRESS_SIZES};
    case CPUID_EXTENDED_FEATURES:
        return (struct cpuid_result){.ecx = feature_bits(model, EXTENDED_ECX),
                                     .edx = feature_bits(model, EXTENDED_EDX)};
    case CPUID_BRAND_FIRST ... CPUID_BRAND_LAST:
        return brand_leaf(leaf - CPUID_BRAND_FIRST);
    case CPUID_L2_CACHE:
        return (struct cpuid_result){.ecx = (L2_CACHE_SIZE / KIB) << 16 | EIGHT_WAYS |
                                            CACHE_LINE_SIZE};
    case CPUID_EXTENDED_POWER:
        return (struct cpuid_result){.edx = INVARIANT_TSC};
    case CPUID_ADDRESS_SIZES:
        return (struct cpuid_result){.eax = LINEAR_ADDRESS_BITS << 8 | CPU_PHYSICAL_ADDRESS_BITS};
    default:
        return basic_leaf(model, leaf, subleaf);
    }
}
