#include "cli/reading.h"

#include "cli/confine.h"

struct error *reading_open(const char *path, struct reader **reader)
{
    struct error *error = reader_open(path, reader);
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
