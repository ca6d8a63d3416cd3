/* What guest.S and its test agree on. Memory is mapped one to one. */
#pragma once

#define GUEST_LOAD_ADDRESS 0x200000
#define GUEST_COUNTER 0x300000 /* counts rounds, over both boots */
#define GUEST_SECRET 0x300008  /* a random value that stays in no register */
#define GUEST_ROUNDS 50000     /* a boot */
#define GUEST_WAIT_NS 20000000 /* for the timer, a boot */
