// Blocking sends and receives. All that runs between a message's arrival and the next send adds to
// the program's latency, so the work is done before the one and after the other.
#include "mpi_messages.h"

enum { COUNT = 2, TYPE = 3, PEER = 4, TAG = 5, COMM = 6 };

static void remember_routine(const struct call *c, uint16_t comm) {
    if (comm && !mpi_concurrent && !mpi_under_python) {
        self.routine_generation = self.type_generation;
        self.comm_handle = handle_of(c->a[COMM]);
        self.comm = comm;
    }
}

// Whether a call has the communicator and datatype of the one before, and nothing else to see to.
HOT bool is_routine(const struct entry *entry, const word *a) {
    return self.routine_generation == PEEK(mpi_generation) && !self.inside &&
           handle_of(a[COMM]) == self.comm_handle && handle_of(a[TYPE]) == self.type &&
           ((int)a[COUNT] | (int)a[PEER] | (int)a[TAG]) >= 0 && !self.fortran_site &&
           ACQUIRE(entry->next) && !(PEEK(probe_core.tables.gate.kinds) & GATE_CALL);
}

HOT struct envelope describe_routine(const word *a, enum op_kind kind, enum op_flag flags) {
    return (struct envelope){
        .kind = kind,
        .flags = flags,
        .comm = self.comm,
        .peer = (int)a[PEER],
        .tag = (int)a[TAG],
        .bytes = (int64_t)((uint32_t)a[COUNT] * (uint64_t)self.type_size),
    };
}

static __attribute__((noinline)) int finish_send(int result) {
    const struct thread *t = self.thread;
    const struct envelope *sent = &t->own[0];
    if (likely(sent->flags & OP_UNCOUNTED))
        ledger_add(sent->comm, sent->peer, sent->tag, DIRECTION_SENT, 1, t->site);
    leave(result, sent->peer >= 0);
    return result;
}

// The ledger is written once the message has left, unless that would lose the order of several
// threads' sends.
HOT int send(struct call *c) {
    struct envelope e = describe(c, OP_SEND, COUNT, PEER);
    if (unlikely(mpi_concurrent))
        e.ordinal = ledger_add(e.comm, e.peer, e.tag, DIRECTION_SENT, 1, c->site);
    else
        e.flags |= OP_UNCOUNTED;
    set_envelope(&self.thread->own[0], &e);
    enter(c, WAIT_ALL, 1);
    int result = forward(c);
    remember_routine(c, self.thread->own[0].comm);
    return finish_send(result);
}

HOT int send_routinely(struct call *c) {
    struct envelope e = describe_routine(c->a, OP_SEND, OP_UNCOUNTED);
    set_envelope(&self.thread->own[0], &e);
    enter(c, WAIT_ALL, 1);
    return finish_send(forward(c));
}

HOT int recv(struct call *c) {
    struct envelope e = describe(c, OP_RECV, COUNT, PEER);
    struct tally *tally = tally_of(e.comm, e.peer, e.tag, DIRECTION_RECEIVED, false);
    if (unlikely(!tally || e.tag == TAG_ANY))
        return await_message(c, e, 0, true);
    set_envelope(&self.thread->own[0], &e);
    int result = perform(c, WAIT_ALL, 1, 1);
    if (likely(result == 0))
        tally_add(tally, e.tag, 1);
    remember_routine(c, e.comm);
    return result;
}

HOT int recv_routinely(struct call *c, struct tally *tally) {
    struct envelope e = describe_routine(c->a, OP_RECV, 0);
    set_envelope(&self.thread->own[0], &e);
    enter(c, WAIT_ALL, 1);
    __asm__ volatile("" : "+r"(tally)); // the compiler would work out its address afterwards
    int result = forward(c);
    leave(result, 1);
    if (likely(result == 0))
        tally_add_alone(tally, e.tag, 1);
    return result;
}

// The full path is a function of its own, so that the routine one has no registers to save.
#define SEND_WRAPPER(symbol)                                                                       \
    static struct entry entry_##symbol = {#symbol, NULL, 0};                                       \
    static __attribute__((noinline)) int in_full_##symbol(LIST_6(PARAMETER), word site) {          \
        return dispatch(&entry_##symbol, &Send_shape, site, (word[8]){0, LIST_6(ARGUMENT)}, send); \
    }                                                                                              \
    EXPORT int symbol(LIST_6(PARAMETER)) {                                                         \
        word a[8] = {0, LIST_6(ARGUMENT)};                                                         \
        if (unlikely(!is_routine(&entry_##symbol, a)))                                             \
            return in_full_##symbol(LIST_6(ARGUMENT), CALLER);                                     \
        return send_routinely(&(struct call){&entry_##symbol, &Send_shape, CALLER, a});            \
    }

#define RECV_WRAPPER(symbol)                                                                       \
    static struct entry entry_##symbol = {#symbol, NULL, 0};                                       \
    static __attribute__((noinline)) int in_full_##symbol(LIST_7(PARAMETER), word site) {          \
        return dispatch(&entry_##symbol, &Recv_shape, site, (word[8]){0, LIST_7(ARGUMENT)}, recv); \
    }                                                                                              \
    EXPORT int symbol(LIST_7(PARAMETER)) {                                                         \
        word a[8] = {0, LIST_7(ARGUMENT)};                                                         \
        struct tally *tally;                                                                       \
        if (unlikely(!is_routine(&entry_##symbol, a)) ||                                           \
            unlikely(!(tally = tally_of(self.comm, (int)a4, (int)a5, DIRECTION_RECEIVED, false)))) \
            return in_full_##symbol(LIST_7(ARGUMENT), CALLER);                                     \
        return recv_routinely(&(struct call){&entry_##symbol, &Recv_shape, CALLER, a}, tally);     \
    }

static const struct shape Send_shape = {.arguments = 6, .comm = COMM};
SEND_WRAPPER(MPI_Send)
SEND_WRAPPER(PMPI_Send)
WRAP_LARGE(Send, 6, send, .comm = COMM)
WRAP_BOTH(Ssend, 6, send, .comm = COMM, .op_flags = OP_SYNCHRONOUS)
WRAP_BOTH(Bsend, 6, send, .comm = COMM, .op_flags = OP_BUFFERED)
WRAP_BOTH(Rsend, 6, send, .comm = COMM)
static const struct shape Recv_shape = {.arguments = 7, .comm = COMM, .status = 7};
RECV_WRAPPER(MPI_Recv)
RECV_WRAPPER(PMPI_Recv)
WRAP_LARGE(Recv, 7, recv, .comm = COMM, .status = 7)
