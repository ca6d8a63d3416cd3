#include "cli/confine.h"

#include "cli/output.h"

void confine(enum sandbox_profile profile)
{
    struct error *error = sandbox_enter(profile);
    if (error) {
        output_note("%s", error->message);
        error_free(error);
    }
}
