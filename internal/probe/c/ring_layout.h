// The section that holds recent MPI calls and work requests, while a recorder asks for them. Each
// thread writes to a lane of its own, over its oldest events, and never waits for the reader.
#pragma once
#include <stdint.h>

enum ring_bounds {
    RING_VERSION = 1,
    // Most programs make all their calls from a few threads, so the first lanes are longer.
    LONG_LANES = 4,
    LONG_LANE = 16384,
    SHORT_LANE = 1024,
    MAX_LANES = 128,
    LANE_EVENTS = LONG_LANES * LONG_LANE + (MAX_LANES - LONG_LANES) * SHORT_LANE,
    // How long a process that was started for recording waits for its recorder.
    FIRST_LEASE_MILLISECONDS = 60000,
};

enum ring_kind {
    // The object is a thread. The name is in the MPI section's table, and the serial is a context.
    RING_CALL_BEGINS = 1,
    RING_CALL_ENDS,
    RING_POSTED,    // the object is a QP or SRQ, and the name a send's opcode
    RING_COMPLETED, // all requests up to the serial are over
    RING_FAILED,
};

enum ring_queue { RING_SENDS = 1, RING_RECVS, RING_SHARED_RECVS };

// Where each part lies in an event's `what`. The kind begins at bit 0.
enum ring_shift { QUEUE_SHIFT = 3, NAME_SHIFT = 5, OBJECT_SHIFT = 16, SERIAL_SHIFT = 40 };

struct ring_event {
    uint64_t cycles;
    uint64_t what;
};

// One moment on the processor's counter and on CLOCK_MONOTONIC.
struct ring_clock {
    uint64_t cycles;
    uint64_t nanoseconds;
};

struct __attribute__((aligned(64))) ring_lane {
    uint64_t head;           // how many events it has ever had
    struct ring_clock clock; // at most a tick before its latest event
    uint32_t taken;
};

struct __attribute__((aligned(64))) ring_control {
    uint64_t lease;     // the tick until which events are wanted, or 0; written by mpistuck
    uint32_t unclaimed; // the events so far were kept for a recorder that has not come yet
    uint32_t lanes;     // how many have ever been used
    uint64_t laneless;  // events of threads that found no lane
    struct ring_clock origin;
};

struct ring_tables {
    struct ring_control control;
    struct ring_lane lanes[MAX_LANES];
    struct ring_event events[LANE_EVENTS];
};
