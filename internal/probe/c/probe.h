// What the probe's core offers to its MPI and verbs halves.
#pragma once
#include "core_layout.h"
#include <stdbool.h>
#include <stddef.h>

#pragma GCC visibility push(hidden)

#define EXPORT __attribute__((visibility("default")))
#define HOT static inline __attribute__((always_inline))
#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

// For fields that another thread or process reads or writes at the same time.
#define LOAD(field) __atomic_load_n(&(field), __ATOMIC_RELAXED)
// LOAD for a value that is only compared, once. The compiler joins a plain load with its
// comparison, and an atomic one never.
#ifdef __SANITIZE_THREAD__
#define PEEK(place) LOAD(place)
#else
#define PEEK(place) (place)
#endif
#define STORE(field, value) __atomic_store_n(&(field), (value), __ATOMIC_RELAXED)
#define ACQUIRE(field) __atomic_load_n(&(field), __ATOMIC_ACQUIRE)
#define RELEASE(field, value) __atomic_store_n(&(field), (value), __ATOMIC_RELEASE)
#define ATOMIC_ADD(field, value) __atomic_add_fetch(&(field), (value), __ATOMIC_RELAXED)

// SECTION(struct foo) is the type of a global variable whose `tables` member can be published.
// The segment is mapped over the variable, so the hot path needs no pointer and no check for one:
// if publishing fails, the tables stay in private memory and work all the same.
#define LARGEST_PAGE 65536
#define SECTION(type)                                                                              \
    union __attribute__((aligned(LARGEST_PAGE))) {                                                 \
        type tables;                                                                               \
        _Static_assert(sizeof(type) <= SECTION_SPAN, "the tables outgrew their section");          \
    }

typedef SECTION(struct core_tables) core_section;
extern core_section probe_core;

// Carries out a command on the control thread, and returns a count or a negated errno.
typedef int (*command_handler)(uint32_t action, const uint64_t arguments[3]);
void probe_set_handler(enum section_id id, command_handler serve);

// Makes a section visible. Call it once, before the first write to the tables, which it zeroes.
// The first call also starts the probe. It keeps errno.
void probe_publish(enum section_id id, uint32_t version, void *tables, size_t size);

// Ends the control thread, unless verbs need it. A later section starts it again.
void probe_mpi_has_ended(void);

// The definition of a symbol that the probe hides, or NULL. `version` may be NULL. It keeps errno.
void *probe_next(const char *name, const char *version);
// The same for one caller, which may have a copy of the library of its own, as in a Python wheel.
void *probe_next_for(uint64_t caller, const char *name);

// Copies as much of a string as fits, and ends it.
void probe_copy(char *to, size_t size, const char *from);

// Whether the environment variable is set to anything but "" or "0".
bool probe_option(const char *name, bool otherwise);

int32_t probe_tid(void);
uint64_t probe_clock(void); // what the tick would be now
void probe_sleep(unsigned milliseconds);

HOT uint64_t probe_tick(void) {
    return LOAD(probe_core.tables.tick);
}

void probe_wait_at_gate(enum gate_kind kind, const char *operation);

// Call it before an operation that can be stepped, with none of the probe's locks held.
HOT void probe_gate(enum gate_kind kind, const char *operation) {
    if (unlikely(PEEK(probe_core.tables.gate.kinds) & kind))
        probe_wait_at_gate(kind, operation);
}

// Between the files of the core.
int probe_start_control(void);
void probe_stop_control(void);
void probe_note_timers(void);

#pragma GCC visibility pop
