// The first section of the segment. A *_layout.h file is the one definition of its section:
// "go generate ./internal/probe" derives the Go side from it. Use fixed-width fields only, and
// raise the section's version with every change.
#pragma once
#include <stdint.h>

enum segment_constants {
    SEGMENT_MAGIC = 0x4b435453,
    SEGMENT_VERSION = 3,
    // Section n begins at n * SECTION_SPAN. The file is sparse, so unused room costs nothing.
    SECTION_SPAN = 16 << 20,
    TICK_MILLISECONDS = 100,
    LEASE_MILLISECONDS = 3000,
};

enum section_id { SECTION_CORE, SECTION_MPI, SECTION_VERBS, SECTION_RING, SECTION_COUNT };

enum gate_kind { GATE_CALL = 1, GATE_PROGRESS = 2, GATE_VERB = 4 };

// A gate stops threads before operations of the given kinds, for as long as its lease is renewed.
struct gate {
    // Written by mpistuck.
    uint64_t lease;   // the tick at which the gate opens by itself
    uint32_t allowed; // threads pass while `passed` is below this
    uint32_t kinds;
    // Written by the probe.
    uint32_t passed;
    uint32_t waiting; // threads that stand at the gate
    uint32_t kind;    // this and the next two are of the latest thread that stopped
    int32_t tid;
    char operation[44];
    uint32_t stops; // written last
};

// A command is pending while `asked` differs from `answered`.
struct mailbox {
    // Written by mpistuck, `asked` last.
    uint64_t expires; // the tick after which the command must not be carried out
    uint64_t arguments[3];
    uint32_t section;
    uint32_t action;
    uint32_t asked;
    // Written by the probe, `answered` last.
    int32_t result; // a count, or a negated errno
    uint32_t answered;
};

struct section {
    uint32_t version; // 0 until the section is in use
    uint32_t size;
};

struct core_tables {
    uint32_t magic;
    uint32_t version;
    uint64_t tick; // CLOCK_MONOTONIC in milliseconds, as of the control thread's latest round
    int32_t control_tid;
    struct section sections[8];
    struct gate gate;
    struct mailbox mailbox;
    uint64_t timer_seen[3]; // by ITIMER_*: the latest tick at which it was armed
};
