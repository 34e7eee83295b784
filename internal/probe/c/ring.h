// How the two halves of the probe record an event.
#pragma once
#include "probe.h"
#include "ring_layout.h"

#pragma GCC visibility push(hidden)

typedef SECTION(struct ring_tables) ring_section;
extern ring_section probe_ring;

// Call it after probe_publish, and before the first event. Later calls do nothing.
void ring_publish(void);

// This one load is all that the ring costs while nobody records.
HOT bool ring_is_on(void) {
    return unlikely(PEEK(probe_ring.tables.control.lease));
}

void ring_append(uint64_t what);

// The object and the serial keep their low 24 bits.
HOT void ring_record(enum ring_kind kind, unsigned queue, unsigned name, uint32_t object,
                     uint64_t serial) {
    ring_append(kind | queue << QUEUE_SHIFT | (uint16_t)(name << NAME_SHIFT) |
                (uint64_t)(object & 0xffffff) << OBJECT_SHIFT | serial << SERIAL_SHIFT);
}

#pragma GCC visibility pop
