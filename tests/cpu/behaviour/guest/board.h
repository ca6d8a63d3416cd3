/* What the guest programs and the fake board agree on. Both C and assembly include this. */
#pragma once

#define RAM_SIZE 0x100000
#define PAGE_TABLE_ROOT 0x2000
#define IDT 0xf000
#define BOOT_STACK 0x20000
#define KERNEL_CS 0x10
#define KERNEL_DS 0x18
#define USER_CS 0x33

/* Words of memory that the board reads. */
#define CHECK_ACTUAL 0x1000
#define CHECK_EXPECTED 0x1008
#define DMA_FROM 0x1010
#define DMA_TO 0x1018
#define DMA_SIZE 0x1020

/* Ports to write. */
#define PORT_CHECK 0x10      /* fails the test unless the CHECK words agree; takes a line number */
#define PORT_UNEXPECTED 0x11 /* fails it: the CHECK words hold an event's vector and address */
#define PORT_DONE 0x12
#define PORT_EXPECT_SHUTDOWN 0x13
#define PORT_INTERRUPT 0x14 /* raises the line, with this vector */
#define PORT_NMI 0x15
#define PORT_DMA 0x16
#define PORT_TIMER 0x17     /* raises TIMER_VECTOR after this many branches, or at hlt */
#define PORT_DMA_TIMER 0x18 /* likewise, but does the DMA */
#define PORT_MARK 0x19      /* PORT_BRANCHES counts from the next branch */
#define PORT_LATCH 0x1a     /* notes the position, as each access to the device's page does */
#define PORT_NOISE 0x1b     /* writes random code, from this seed, to FRAMES */
#define PORT_NOISE_32BIT 0x1c

/* Ports to read. */
#define PORT_BRANCHES 0x20
#define PORT_STEPS 0x21
#define PORT_DEVICE_ACCESSES 0x22 /* since it was last read */
#define PORT_DEVICE_SIZE 0x23     /* of the last access */

/* Gives back the bytes written to it, in order. */
#define PORT_QUEUE 0x30

#define TIMER_VECTOR 0x30
#define NOISE_SIZE 0x2000

/* The device's page acts as memory, except for stores to these two offsets. */
#define DEVICE_PHYSICAL 0xfe000000
#define DEVICE_START_DMA 0x800
#define DEVICE_INTERRUPT 0x808

/* The one APIC register that the board has. It holds any value. */
#define MSR_TSC_DEADLINE 0x6e0

/* The clock advances by this much at each reading. */
#define CLOCK_TICK 0x100000001
#define RANDOM_VALUE 0x1122334455667788

/* Pages for a program's data, and the usual address of a second view of them. */
#define FRAMES 0x30000
#define LOWER_WINDOW 0x8000000000
