/* The commands that start with Ctrl-A, as in QEMU. Only a terminal's input is searched for them. */
#pragma once

#include "base/util.h"

#define ESCAPE_KEYS_HELP                                                                        \
    "Ctrl-A x stops the guest; Ctrl-A p presses its power button; Ctrl-A Ctrl-A sends Ctrl-A; " \
    "Ctrl-A h shows this"

enum key_action {
    KEY_SEND, /* the key is for the guest */
    KEY_IGNORE,
    KEY_HELP,
    KEY_POWER_BUTTON,
    KEY_QUIT,
};

/* `*escaped` carries the state from key to key, and starts false. */
enum key_action escape_keys_filter(bool *escaped, uint8_t key);
