/*
 * The local APIC of the one CPU, with ID 0. It comes out of reset in x2APIC mode, as firmware
 * would leave it; a guest can go through the disabled state to xAPIC mode. It drives the CPU's
 * interrupt line and NMI.
 */
#pragma once

#include "machine/devices/lapic_timer.h"

#define LAPIC_VECTOR_COUNT 256
#define LAPIC_LVT_COUNT 6

struct vector_set {
    uint32_t words[LAPIC_VECTOR_COUNT / 32];
};

struct lapic {
    uint64_t base; /* the APIC_BASE register */
    struct vector_set requested;
    struct vector_set in_service;
    struct vector_set level_triggered;
    uint32_t lvt[LAPIC_LVT_COUNT];
    uint32_t spurious;
    uint32_t logical_destination; /* in xAPIC mode */
    uint32_t destination_format;  /* in xAPIC mode */
    uint64_t command;
    uint8_t task_priority;
    uint8_t ended_level_vector; /* see lapic_take_level_eoi() */
    struct lapic_timer timer;
};

/* The low word of the command register, an IOAPIC entry and MSI data share this layout. */
#define APIC_VECTOR 0xffu
#define APIC_DELIVERY_MODE 0x700u
#define APIC_LOGICAL BIT(11)
#define APIC_LEVEL_TRIGGERED BIT(15)
#define APIC_MASKED BIT(16)

struct apic_message {
    uint32_t control; /* APIC_VECTOR, APIC_DELIVERY_MODE, APIC_LOGICAL, APIC_LEVEL_TRIGGERED */
    uint32_t destination;
};

void lapic_reset(struct lapic *lapic, const struct wiring *wiring);

/* False raises #GP. */
bool lapic_read_msr(const struct lapic *lapic, const struct wiring *wiring, uint32_t index,
                    uint64_t *value);
bool lapic_write_msr(struct lapic *lapic, const struct wiring *wiring, uint32_t index,
                     uint64_t value);

/* Whether `address` is in the register page, which exists in xAPIC mode only. */
bool lapic_decodes(const struct lapic *lapic, gpa_t address);
uint32_t lapic_read_mmio(const struct lapic *lapic, const struct wiring *wiring, gpa_t address);
void lapic_write_mmio(struct lapic *lapic, const struct wiring *wiring, gpa_t address,
                      uint32_t value);

void lapic_set_task_priority(struct lapic *lapic, const struct wiring *wiring, uint8_t priority);

/* A message from a device. True if it was accepted. */
bool lapic_deliver(struct lapic *lapic, const struct wiring *wiring, struct apic_message message);
void lapic_fire_timer(struct lapic *lapic, const struct wiring *wiring);

/* Puts the highest deliverable vector in service, and returns it. */
uint8_t lapic_acknowledge(struct lapic *lapic, const struct wiring *wiring);

/* The level-triggered vector that the last write ended, which the IOAPIC must hear of, or 0. */
uint8_t lapic_take_level_eoi(struct lapic *lapic);
