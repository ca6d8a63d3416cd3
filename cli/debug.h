/* `replay --gdb`: joins a replay, the gdb stub, and what is known about the guest's system. */
#pragma once

#include "cli/engine.h"
#include "replayer/checkpoints.h"

struct debug_settings {
    const char *address;
    /* The process to follow from the start, if either is given. */
    uint32_t pid;
    const char *process_name;
    const char *btf_path;
    bool shows_statistics;
};

/* `start` may be NULL. */
struct error *debug_serve(const char *recording, const struct debug_settings *settings,
                          const struct engine_settings *engine,
                          struct checkpoint_options checkpoints,
                          const struct replay_target *start) MUST_CHECK;
