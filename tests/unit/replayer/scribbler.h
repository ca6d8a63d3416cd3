/* What scribbler.S and its test agree on. Memory is mapped one to one. */
#pragma once

#define ARENA 0x300000
#define ARENA_PAGES 16 /* and one more, into which the last runs */
#define SCRIBBLER_ROUNDS 3000
#define LAST_ENTRY_ROUND 300 /* after that, MOVE_ENTRY does nothing */

/* Each round makes `dice` the next of this sequence, in 32 bits. It begins at 0. */
#define DICE_MULTIPLIER 1664525
#define DICE_INCREMENT 1013904223
#define PAGE_DICE_SHIFT 20
#define DEED_DICE_SHIFT 29

/* The deeds, and the places in a page that they call or write to. Others do nothing. */
#define CALL_START 0
#define CALL_NEAR_END 1
#define CALL_ACROSS 2
#define CALL_LEAD_IN 3 /* one instruction before that which runs into the next page */
#define WRITE 4
#define HAVE_KERNEL_WRITE 5
#define MOVE_ENTRY 6

#define START_OFFSET 16
#define DATA_OFFSET 64
#define NEAR_END_OFFSET 4088
#define LEAD_IN_OFFSET 4093
#define ACROSS_OFFSET 4094
