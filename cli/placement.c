#include "cli/placement.h"

#include "cli/output.h"
#include "cli/position.h"

#define DEFAULT_TIMEOUT (60 * NS_PER_SECOND)

struct error *option_period(const char *text, void *field)
{
    uint64_t *period = field;
    return position_parse_duration(text, period) && *period
               ? NULL
               : error_new(ERROR_USAGE, "'%s' is not a length of time, such as 30s or 2m", text);
}

static void notify(const char *message)
{
    output_note("%s", message);
}

struct error *placement_open(const struct placement_options *options, struct store_set *stores,
                             struct placement *placement)
{
    *placement = (struct placement){stores, options->copies ?: 1, notify};
    struct error *error = NULL;
    for (size_t i = 0; i < options->urls.count && !error; i++) {
        error = store_set_add(stores, options->urls.items[i]);
    }
    if (!error && placement->copies > stores->count) {
        return error_new(ERROR_USAGE, "--copies %u needs as many stores, and there are only %zu",
                         placement->copies, stores->count);
    }
    return error;
}

struct error *placement_open_to_add(const struct placement_options *options,
                                    struct store_set *stores, struct placement *placement)
{
    struct error *error = placement_open(options, stores, placement);
    if (!error && stores->has_choice) {
        return error_new(ERROR_USAGE, "URL#ID chooses a recording to read; leave the #ID out");
    }
    return error;
}

uint64_t placement_timeout(const struct placement_options *options)
{
    return options->timeout ?: DEFAULT_TIMEOUT;
}
