/* Plugs the Linux module into the gdb stub, so that neither needs to know the other. */
#pragma once

#include "analyzers/linux/types.h"
#include "replayer/gdb/guest_os.h"

/* Borrows the replay, which must have checkpoints. */
struct guest_os linux_os_create(struct replay *replay, const struct types *spare_types);
void linux_os_destroy(struct guest_os *os);
