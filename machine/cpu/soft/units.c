#include "machine/cpu/soft/units.h"

#include "machine/cpu/fpu/fpu.h"

#include <string.h>

static bool simd_can_trap(const struct fpu *fpu)
{
    return (fpu->mxcsr & MXCSR_MASKS) != MXCSR_MASKS;
}

bool units_can_trap(const struct engine *engine, unsigned units)
{
    /* Whatever changes the control word is a handler, so the saved copy is always current. */
    const struct fpu *fpu = &engine->cpu.fpu;
    bool x87_can_trap = (fpu->x87.control & X87_EXCEPTIONS) != X87_EXCEPTIONS;
    return ((units & X87_UNITS) && x87_can_trap) || ((units & VECTOR_UNITS) && simd_can_trap(fpu));
}

static void begin_trial(struct engine *engine)
{
    struct cpu *cpu = &engine->cpu;
    struct simd_trial *trial = &engine->trial;
    trial->is_running = true;
    memcpy(trial->gpr, cpu->gpr, sizeof(trial->gpr));
    trial->rip = cpu->rip;
    trial->rflags = cpu->rflags;
    trial->position = cpu->position;
    trial->fpu = cpu->fpu;
    cpu->fpu.mxcsr = fpu_simd_trial_mxcsr(cpu->fpu.mxcsr);
}

void units_load(struct engine *engine, unsigned units)
{
    struct cpu *cpu = &engine->cpu;
    /* A loaded x87 unit has every exception masked, so its stale status word hides no #MF. */
    fpu_check_usable(cpu, units);
    if (units & VECTOR_UNITS) {
        if (simd_can_trap(&cpu->fpu)) {
            begin_trial(engine);
        }
        engine->has_vectors_loaded = true;
    }
    if ((units & X87_UNITS) && !engine->has_x87_loaded) {
        __asm__ volatile("frstor %0" : : "m"(cpu->fpu.x87));
        engine->has_x87_loaded = true;
    }
    engine->unready_units &= ~units;
}

void units_unload_x87(struct engine *engine)
{
    /* This also gives the host its default x87 state back. */
    __asm__ volatile("fnsave %0" : "=m"(engine->cpu.fpu.x87));
    engine->has_x87_loaded = false;
}

void units_finish_step(struct engine *engine)
{
    struct cpu *cpu = &engine->cpu;
    struct simd_trial *trial = &engine->trial;
    units_unload(engine);
    if (!trial->is_running) {
        return;
    }
    trial->is_running = false;
    uint32_t reported;
    bool traps = fpu_simd_traps(trial->fpu.mxcsr, cpu->fpu.mxcsr & MXCSR_EXCEPTIONS, &reported);
    if (traps) {
        memcpy(cpu->gpr, trial->gpr, sizeof(cpu->gpr));
        cpu->rip = trial->rip;
        cpu->rflags = trial->rflags;
        cpu->position = trial->position;
        cpu->fpu = trial->fpu;
    }
    cpu->fpu.mxcsr = trial->fpu.mxcsr | reported;
    if (traps) {
        cpu_raise(cpu, cpu->cr4 & CR4_OSXMMEXCPT ? VECTOR_XM : VECTOR_UD, 0);
    }
}

void units_abandon(struct engine *engine)
{
    units_unload(engine);
    if (engine->trial.is_running) {
        engine->trial.is_running = false;
        engine->cpu.fpu.mxcsr = engine->trial.fpu.mxcsr;
    }
}
