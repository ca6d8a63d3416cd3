#include "cli/reading.h"

#include "cli/confine.h"
#include "proto/reader.h"

struct error *reading_open(const char *path, struct reader **reader)
{
    struct error *error = reader_open(path, reader);
    if (!error) {
        confine(SANDBOX_REPLAY);
    }
    return error;
}

struct error *reading_open_replay(const char *path, const struct engine_settings *engine,
                                  void (*write_console)(void *, const uint8_t *, size_t),
                                  struct replay **replay)
{
    struct replay_options options = {
        .write_console = write_console,
        .code_cache_bytes = engine->code_cache_bytes,
        .tlb_entries = engine->tlb_entries,
        .block_instructions = engine->block_instructions,
    };
    struct error *error = engine_check_built(engine->engine);
    if (!error) {
        error = replay_open(path, &options, replay);
    }
    if (!error) {
        confine(SANDBOX_REPLAY);
    }
    return error;
}

const char *reading_status(const struct error *error)
{
    if (!error) {
        return "complete";
    }
    if (error->kind == ERROR_TRUNCATED) {
        return "truncated";
    }
    return error->kind == ERROR_DAMAGED ? "damaged" : NULL;
}
