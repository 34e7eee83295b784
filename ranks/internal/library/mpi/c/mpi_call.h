// How a wrapper is declared, and how it records that its thread is in a call.
#pragma once
#include "mpi_abi.h"
#include "mpi_layout.h"
#include "ring.h"

#pragma GCC visibility push(hidden)

typedef SECTION(struct mpi_tables) mpi_section;
extern mpi_section mpi_shared;
#define TABLES (mpi_shared.tables)
#define SUMMARY (mpi_shared.tables.summary)

// Set from the start of MPI_Init. Until then, and under an unknown MPI, wrappers only forward.
extern bool mpi_attached;
// Set unless MPI itself rules out that two threads call it at once.
extern bool mpi_concurrent;
extern bool mpi_under_python;

// Adds to a count that threads share, with a bus lock only where one can be needed.
#define SHARED_ADD(field, value)                                                                   \
    (unlikely(mpi_concurrent) ? ATOMIC_ADD(field, value) : ((field) += (value)))

// One wrapped symbol.
struct entry {
    const char *symbol;
    void *next;
    uint16_t name;
};

// Where a call has which argument, counted from 1, and what kind of call it is.
struct shape {
    uint8_t arguments;
    uint8_t comm, count, type, root, request, status, flag, result;
    uint8_t op_flags;
    uint8_t variant; // for the handler to interpret
    bool large;      // counts are MPI_Count
};

struct call {
    struct entry *entry;
    const struct shape *shape;
    word site;
    word *a; // the arguments, from a[1]
};

struct local {
    struct thread *thread; // its slot, from its first call
    bool inside;           // further calls come from MPI itself, or from a profiler below us
    word fortran_site;
    word stack_bottom, stack_top; // as much of its stack as it is known to have
    word type;                    // the latest datatype, and its size
    int64_t type_size;
    uint32_t type_generation;
    uint32_t routine_generation; // of the next two, which is_routine() relies on
    word comm_handle;
    uint16_t comm;
    int *users;           // the count of a communicator's users that this thread is in
    uint64_t useful_turn; // the latest turn of Open MPI's engine that achieved something
};

extern __thread struct local self;
// Moves on when a handle is freed, since MPI soon uses it for something else.
extern uint32_t mpi_generation;

bool mpi_resolve(struct entry *entry);
// The same for a call that is never recorded, and so needs no place in the table of names.
bool mpi_resolve_unnamed(struct entry *entry);
void mpi_withdraw_absent(void);
// Looks up a wrapper's real definition at MPI_Init, for mpi_next to return. `name` must last.
bool mpi_look_ahead(const char *name);
void *mpi_next(const char *name);
void mpi_claim_thread(void);
// Ends the call that the thread is in, if one from this site shows that the program has control.
bool mpi_abandon_outer_call(const struct entry *entry, word site);
// Ends MPI_Init, if a call from this site shows that only a profiler's part of it is left.
bool mpi_profiler_ends_init(word site);
void mpi_measure_type(word type);
void mpi_record(enum ring_kind kind);

// The calling context of the call with that site, or the site itself if none can be had.
word mpi_context(word site);
// The context that has one more frame than `inner`, which is 0 for none. It is 0 if there is no
// room.
uint16_t context_extend(uint16_t inner, word address);

extern void *python_interpreter; // one of its functions
void python_detect(word caller);
bool python_is_mpi4py(word caller);
word python_context(uint16_t native, word caller);

HOT int forward(const struct call *c) {
    const word *a = c->a;
    if (c->shape->arguments <= 6)
        return ((int (*)(word, word, word, word, word, word))c->entry->next)(a[1], a[2], a[3], a[4],
                                                                             a[5], a[6]);
    if (c->shape->arguments == 7)
        return ((int (*)(word, word, word, word, word, word, word))c->entry->next)(
            a[1], a[2], a[3], a[4], a[5], a[6], a[7]);
    return ((int (*)(word, word, word, word, word, word, word, word, word, word, word,
                     word))c->entry->next)(a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9],
                                           a[10], a[11], a[12]);
}

HOT struct thread *own_thread(void) {
    if (unlikely(!self.thread))
        mpi_claim_thread();
    return self.thread;
}

// Moves the thread to another communicator's count of users, or to none.
HOT void use_instead(int *users) {
    if (users == self.users)
        return;
    if (users)
        __atomic_add_fetch(users, 1, __ATOMIC_RELAXED);
    if (self.users)
        __atomic_sub_fetch(self.users, 1, __ATOMIC_RELEASE);
    self.users = users;
}

HOT uint16_t thread_number(const struct thread *t) {
    return (uint16_t)(t - TABLES.threads + 1);
}

// An assignment would build the envelope on the stack and load it back in wider pieces. Such a load
// waits for all earlier stores, MPI's to its peer's cache lines included, and took 40 ns a message.
HOT void set_envelope(struct envelope *to, const struct envelope *from) {
    to->bytes = from->bytes;
    to->ordinal = from->ordinal;
    to->peer = from->peer;
    to->tag = from->tag;
    to->comm = from->comm;
    to->kind = from->kind;
    to->flags = from->flags;
}

// Publishes the call. Its operations must be in the tables by now: a thread that is outside MPI is
// never taken to be stuck, so all that a proof rests on is written while it still is.
HOT void enter(const struct call *c, enum wait_mode mode, int own_count) {
    struct thread *t = self.thread;
    t->site = c->site;
    t->since = probe_tick();
    t->call = c->entry->name;
    t->own_count = (uint8_t)own_count;
    RELEASE(t->mode, mode);
    RELEASE(t->sequence, t->sequence + 1);
    self.inside = true;
    if (ring_is_on())
        mpi_record(RING_CALL_BEGINS);
}

HOT void leave(int result, int completed) {
    if (ring_is_on())
        mpi_record(RING_CALL_ENDS);
    struct thread *t = self.thread;
    self.inside = false;
    RELEASE(t->mode, WAIT_OUTSIDE);
    RELEASE(t->sequence, t->sequence + 1);
    t->calls++;
    if (likely(result == 0))
        t->completed += (uint64_t)completed;
    else
        ATOMIC_ADD(SUMMARY.lost.errors, 1);
}

// Makes a call whose outcome is known from its result alone.
HOT int perform(const struct call *c, enum wait_mode mode, int own_count, int completed) {
    enter(c, mode, own_count);
    int result = forward(c);
    leave(result, completed);
    return result;
}

// Polls that find nothing add up to one long call, which ends with leave().
HOT void enter_poll(const struct call *c) {
    struct thread *t = self.thread;
    if (t->mode != WAIT_POLLS) {
        t->unknown = 0;
        enter(c, WAIT_POLLS, 0);
    }
    t->site = c->site;
    t->call = c->entry->name;
    self.inside = true;
}

HOT void leave_poll(int result, bool found, int completed) {
    if (found || result != 0) {
        leave(result, completed);
    } else {
        self.inside = false;
        self.thread->polls++;
    }
}

HOT int64_t bytes_of(const struct call *c, int count, int type) {
    int64_t items = c->shape->large ? (int64_t)c->a[count] : (int)c->a[count];
    if (unlikely(items <= 0))
        return 0;
    word handle = handle_of(c->a[type]);
    if (unlikely(handle != self.type || self.type_generation != PEEK(mpi_generation)))
        mpi_measure_type(handle);
    return (int64_t)((uint64_t)items * (uint64_t)self.type_size);
}

// Decides whether a call is the program's own, and gets ready to record it.
HOT bool observe(struct call *c) {
    if (unlikely(!PEEK(mpi_attached)) ||
        (unlikely(self.inside) && !mpi_abandon_outer_call(c->entry, c->site)))
        return false;
    own_thread();
    if (unlikely(self.fortran_site))
        c->site = self.fortran_site;
    else if (unlikely(mpi_under_python) && python_is_mpi4py(c->site))
        c->site = mpi_context(c->site);
    probe_gate(GATE_CALL, c->entry->symbol + (c->entry->symbol[0] == 'P'));
    return true;
}

// clang-format off
#define EACH_RELAY(x) \
    x(0) x(1) x(2) x(3) x(4) x(5) x(6) x(7) x(8) x(9) x(10) x(11) x(12) x(13) x(14) x(15)
#define LIST_0(item)
#define LIST_1(item) item(1)
#define LIST_2(item) LIST_1(item), item(2)
#define LIST_3(item) LIST_2(item), item(3)
#define LIST_4(item) LIST_3(item), item(4)
#define LIST_5(item) LIST_4(item), item(5)
#define LIST_6(item) LIST_5(item), item(6)
#define LIST_7(item) LIST_6(item), item(7)
#define LIST_8(item) LIST_7(item), item(8)
#define LIST_9(item) LIST_8(item), item(9)
#define LIST_10(item) LIST_9(item), item(10)
#define LIST_11(item) LIST_10(item), item(11)
#define LIST_12(item) LIST_11(item), item(12)
#define LIST_14(item) LIST_12(item), item(13), item(14)
// clang-format on
#define PARAMETER(n) word a##n
#define ARGUMENT(n) a##n
#define CALLER ((word)__builtin_return_address(0))

enum { ERROR_NO_MPI = 16 }; // the result of a call that the loaded MPI does not have

// The path of the calls that decide a program's latency, compiled into each of their wrappers.
HOT int dispatch(struct entry *entry, const struct shape *shape, word site, word *a,
                 int (*handler)(struct call *)) {
    if (unlikely(!ACQUIRE(entry->next)) && !mpi_resolve(entry))
        return ERROR_NO_MPI;
    struct call c = {entry, shape, site, a};
    return likely(observe(&c)) ? handler(&c) : forward(&c);
}

// The same, for all other calls.
int mpi_dispatch(struct entry *entry, const struct shape *shape, word site, word *a,
                 int (*handler)(struct call *));

#define C_WRAPPER(symbol, n, dispatcher, handler, shape)                                           \
    EXPORT int symbol(LIST_##n(PARAMETER)) {                                                       \
        static struct entry entry = {#symbol, NULL, 0};                                            \
        word a[n <= 7 ? 8 : 13] = {0, LIST_##n(ARGUMENT)};                                         \
        return dispatcher(&entry, &shape, CALLER, a, handler);                                     \
    }

// Open MPI's Fortran bindings, and part of MPICH's, call PMPI_ directly.
#define C_WRAPPERS(Name, n, dispatcher, handler, ...)                                              \
    static const struct shape Name##_shape = {.arguments = n, __VA_ARGS__};                        \
    C_WRAPPER(MPI_##Name, n, dispatcher, handler, Name##_shape)                                    \
    C_WRAPPER(PMPI_##Name, n, dispatcher, handler, Name##_shape)

#define WRAP(Name, n, handler, ...) C_WRAPPERS(Name, n, mpi_dispatch, handler, __VA_ARGS__)
#define WRAP_HOT(Name, n, handler, ...) C_WRAPPERS(Name, n, dispatch, handler, __VA_ARGS__)
#define WRAP_LARGE(Name, n, handler, ...) WRAP(Name##_c, n, handler, .large = true, __VA_ARGS__)
#define WRAP_BOTH(Name, ...) WRAP(Name, __VA_ARGS__) WRAP_LARGE(Name, __VA_ARGS__)

#pragma GCC visibility pop
