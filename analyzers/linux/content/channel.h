/* Lets libext2fs read a guest's block device. Private to this folder. */
#pragma once

#include "analyzers/linux/content/block_device.h"

#include <sys/types.h> /* which libext2fs's header needs, and does not include */

#include <ext2fs/ext2fs.h>

struct channel {
    struct struct_io_channel io;
    struct struct_io_manager manager;
    struct peek *peek;
    struct block_device device;
};

/*
 * Opens the file system, read-only, on a channel whose `peek` and `device` are set. The channel
 * must stay where it is until the file system is closed.
 */
errcode_t channel_open_file_system(struct channel *channel, ext2_filsys *file_system);
