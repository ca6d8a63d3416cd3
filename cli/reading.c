#include "cli/reading.h"

struct error *reading_open(const char *path, struct reader **reader)
{
    return reader_open(path, reader);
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
