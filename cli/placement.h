/* The options that say in which stores a recording is to lie, for `push` and `--ship`. */
#pragma once

#include "cli/options.h"
#include "stores/delivery.h"

#define COPIES_HELP "keep each part in this many of the stores (1)"
#define URL_HELP                                                                  \
    "A URL is file:///DIRECTORY or s3://BUCKET/FOLDER, with credentials in the\n" \
    "usual AWS variables. Several stores hold one recording between them.\n"

struct placement_options {
    struct string_list urls;
    uint32_t copies;
    uint64_t timeout;
};

option_parser option_period; /* uint64_t nanoseconds, more than 0 */

/* Fills `stores`, which the caller closes even after a failure, and which `placement` borrows. */
struct error *placement_open(const struct placement_options *options, struct store_set *stores,
                             struct placement *placement) MUST_CHECK;

/* The same for stores that are to be added to. */
struct error *placement_open_to_add(const struct placement_options *options,
                                    struct store_set *stores,
                                    struct placement *placement) MUST_CHECK;

uint64_t placement_timeout(const struct placement_options *options);
