#include "recorder/escape_keys.h"

#define CONTROL_A 1

enum key_action escape_keys_filter(bool *escaped, uint8_t key)
{
    if (!*escaped) {
        *escaped = key == CONTROL_A;
        return *escaped ? KEY_IGNORE : KEY_SEND;
    }
    *escaped = false;
    switch (key) {
    case CONTROL_A:
        return KEY_SEND;
    case 'x':
    case 'X':
        return KEY_QUIT;
    case 'p':
    case 'P':
        return KEY_POWER_BUTTON;
    case 'h':
    case '?':
        return KEY_HELP;
    default:
        return KEY_IGNORE;
    }
}
