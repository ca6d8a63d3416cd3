#include "cli/engine.h"

#include "base/buffer.h"
#include "cli/output.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/random.h>

#define TEST_MEMORY_SIZE (32 * MIB)

static const char *const engine_names[ENGINE_COUNT] = {"auto", "soft", "kvm", "direct"};

const char *engine_name(enum engine engine)
{
    return engine_names[engine];
}

static struct error *option_engine(const char *text, void *field)
{
    size_t index;
    struct error *error = option_choose(text, engine_names, ENGINE_COUNT, &index);
    if (!error) {
        *(enum engine *)field = index;
    }
    return error;
}

#define FIELD(name) offsetof(struct engine_settings, name)

const struct option_spec engine_options[] = {
    {"engine", "NAME", option_engine, FIELD(engine),
     .help = "auto (the default), soft, kvm or direct;\n'recount doctor' says which can be used"},
    {"code-cache", "SIZE", option_size, FIELD(code_cache_bytes),
     .help = "memory for translated code"},
    {"tlb-entries", "N", option_count, FIELD(tlb_entries), .help = "size of the software TLB"},
    {"block-instructions", "N", option_count, FIELD(block_instructions),
     .help = "most instructions in a translated block"},
    {"switch-engines", "SEED", option_count, FIELD(switch_seed),
     .help = "move between soft and kvm at random, to test them"},
    {"perf-map", NULL, option_flag, FIELD(writes_perf_map),
     .help = "name translated code for perf, in /tmp/perf-PID.map"},
    {0},
};

struct error *engine_check(const struct engine_settings *settings)
{
    if (settings->engine == ENGINE_DIRECT) {
        return error_new(ERROR_FAILED, "this version has no direct engine; use --engine auto");
    }
    if (settings->engine == ENGINE_SOFT && settings->switch_seed) {
        return error_new(ERROR_USAGE, "--switch-engines needs kvm, so it cannot go with "
                                      "--engine soft");
    }
    return NULL;
}

static struct error *make_secret(struct kvm_settings *settings)
{
    int result = getentropy(&settings->address_seed, sizeof(settings->address_seed));
    return result ? error_from_errno(errno, "cannot get random bytes") : NULL;
}

struct error *engine_test_kvm(void)
{
    struct kvm_settings settings = {0};
    struct ram ram = {0};
    struct cpu *cpu = NULL;
    struct error *error = make_secret(&settings);
    if (!error) {
        error = ram_create(&ram, TEST_MEMORY_SIZE);
    }
    if (!error) {
        error = cpu_create(&ram, &(struct cpu_board){0}, cpu_model_default(),
                           (struct cpu_tuning){0}, &cpu);
    }
    if (!error) {
        error = cpu_add_kvm(cpu, settings);
    }
    cpu_destroy(cpu);
    ram_destroy(&ram);
    return error;
}

static struct error *add_kvm(struct machine *machine, uint32_t switch_seed)
{
    struct kvm_settings settings = {.switch_seed = switch_seed};
    struct error *error = make_secret(&settings);
    return error ? error : machine_add_kvm(machine, settings);
}

struct error *engine_install(const struct engine_settings *settings, struct machine *machine)
{
    struct error *error =
        settings->engine == ENGINE_SOFT ? NULL : add_kvm(machine, settings->switch_seed);
    if (!error) {
        return NULL;
    }
    struct error *refusal = NULL;
    if (settings->engine == ENGINE_KVM || settings->switch_seed) {
        refusal = error_new(ERROR_FAILED, "cannot use the kvm engine: %s; use --engine soft",
                            error->message);
    } else {
        output_note("using the soft engine, since kvm cannot be used: %s", error->message);
    }
    error_free(error);
    return refusal;
}

const char *kvm_cause_name(enum kvm_cause cause)
{
    static const char *const names[KVM_CAUSE_COUNT] = {
        [KVM_CAUSE_LIMIT] = "limit",
        [KVM_CAUSE_SYSTEM_CALL] = "system-call",
        [KVM_CAUSE_INSTRUCTION] = "instruction",
        [KVM_CAUSE_PAGE_FAULT] = "page-fault",
        [KVM_CAUSE_EXCEPTION] = "exception",
        [KVM_CAUSE_NEW_PAGE] = "new-page",
        [KVM_CAUSE_NEW_CODE] = "new-code",
    };
    return names[cause];
}

char *kvm_exits_text(const uint64_t exits[KVM_CAUSE_COUNT])
{
    struct buffer text = {0};
    for (enum kvm_cause cause = 0; cause < KVM_CAUSE_COUNT; cause++) {
        buffer_append_format(&text, "%s%" PRIu64 " %s", cause ? ", " : "", exits[cause],
                             kvm_cause_name(cause));
    }
    return buffer_take_string(&text);
}

void engine_report(struct machine *machine)
{
    struct cpu_statistics statistics = cpu_statistics(machine_cpu(machine));
    char *exits = kvm_exits_text(statistics.kvm_exits);
    output_note("kvm ran %" PRIu64 " branches; its exits: %s", statistics.kvm_branches, exits);
    free(exits);
}
