// Point-to-point calls, other than the blocking sends and receives.
#include "mpi_messages.h"

HOT struct envelope begin_send(const struct call *c) {
    struct envelope e = describe(c, OP_SEND, 2, 4);
    e.ordinal = ledger_add(e.comm, e.peer, e.tag, DIRECTION_SENT, 1, c->site);
    return e;
}

enum { REPLACES = 1, MATCHES = 1 };

HOT struct envelope receiving_half(const struct call *c) {
    return c->shape->variant == REPLACES ? describe(c, OP_RECV, 2, 6) : describe(c, OP_RECV, 7, 9);
}

static int sendrecv(struct call *c) {
    struct envelope out = begin_send(c);
    set_envelope(&self.thread->own[0], &out);
    return await_message(c, receiving_half(c), 1, true);
}

HOT int start_request(struct call *c, struct envelope e) {
    int result = perform(c, WAIT_UNMODELLED, 0, 0);
    if (likely(result == 0))
        op_add_request(c, e);
    return result;
}

HOT int isend(struct call *c) {
    return start_request(c, begin_send(c));
}

HOT int irecv(struct call *c) {
    return start_request(c, describe(c, OP_RECV, 2, 4));
}

static int isendrecv(struct call *c) {
    struct envelope out = begin_send(c), in = receiving_half(c);
    int result = perform(c, WAIT_UNMODELLED, 0, 0);
    uint16_t op = result == 0 ? op_add_request(c, in) : 0;
    if (op)
        op_privates[op - 1].sibling = op_add(c, out);
    // MPICH leaves the status of this call empty, so there is no telling what a wildcard took.
    if (is_wildcard(&in))
        ATOMIC_ADD(SUMMARY.lost.messages, 1);
    return result;
}

static int make_persistent(struct call *c) {
    struct envelope e = describe(c, c->shape->variant, 2, 4);
    e.flags |= OP_PERSISTENT | OP_INACTIVE;
    return start_request(c, e);
}

static int start_persistent(struct call *c) {
    word requests = c->a[c->shape->request];
    int count = c->shape->count ? (int)c->a[c->shape->count] : 1;
    for (int i = 0; requests && i < count; i++) {
        uint16_t op = op_claim(handle_at(requests, i));
        if (!op)
            continue;
        struct envelope *e = &op_at(op)->envelope;
        if (e->kind == OP_SEND)
            e->ordinal = ledger_add(e->comm, e->peer, e->tag, DIRECTION_SENT, 1, c->site);
        op_restart(c, op);
        e->flags &= (uint8_t) ~(OP_INACTIVE | OP_CANCELLED);
        op_let_go(op);
    }
    return perform(c, WAIT_UNMODELLED, 0, 0);
}

// A matching probe takes the message out of the queue, so to the ledger it is the receive. Its
// sender may have to wait for MPI_Mrecv all the same, so it is listed until then.
static void hold_message(const struct call *c, struct envelope e, word status) {
    if (c->shape->variant != MATCHES || e.peer == PEER_NONE)
        return;
    if (is_wildcard(&e)) {
        e.peer = ((const int *)status)[abi.status_source];
        e.tag = ((const int *)status)[abi.status_tag];
    }
    e.flags |= OP_GRANTED;
    op_add_handle(c, e, handle_at(c->a[c->shape->status - 1], 0));
}

static int probe(struct call *c) {
    struct status spare;
    struct envelope e = describe(c, OP_PROBE, 0, 1);
    word status = status_for(c, &e, &spare);
    int result = await_message(c, e, 0, c->shape->variant == MATCHES);
    if (result == 0)
        hold_message(c, e, status);
    return result;
}

// A loop may probe for several messages in turn. It is published as one probe that covers them all.
static void widen_probe(struct thread *t, struct envelope e) {
    struct envelope *known = &t->own[0];
    if (t->own_count == 0) {
        *known = e;
        t->own_count = 1;
        return;
    }
    if (known->comm != e.comm)
        t->unknown = 1;
    if (known->peer != e.peer || known->tag != e.tag)
        known->ordinal = 1; // it stands for several
    if (known->peer != e.peer)
        known->peer = PEER_ANY;
    if (known->tag != e.tag)
        known->tag = TAG_ANY;
}

static int iprobe(struct call *c) {
    struct status spare;
    struct envelope e = describe(c, OP_PROBE, 0, 1);
    word status = status_for(c, &e, &spare);
    enter_poll(c);
    if (e.peer != PEER_NONE)
        widen_probe(self.thread, e);
    int result = forward(c);
    bool found = result == 0 && *(int *)c->a[c->shape->flag] && e.peer != PEER_NONE;
    bool consumed = found && c->shape->variant == MATCHES;
    leave_poll(result, found, consumed);
    if (consumed) {
        ledger_receive(&e, status);
        hold_message(c, e, status);
    }
    return result;
}

static int receive_matched(struct call *c) {
    struct envelope e = {.kind = OP_TRANSFER, .peer = PEER_NONE, .bytes = bytes_of(c, 2, 3)};
    uint16_t held = c->a[4] ? op_claim(handle_at(c->a[4], 0)) : 0;
    if (held)
        op_remove(held);
    if (c->shape->request)
        return start_request(c, e);
    self.thread->own[0] = e;
    return perform(c, WAIT_ALL, 1, 1);
}

// It waits for buffered messages to leave. The diagnosis looks for those in the ledger.
static int detach(struct call *c) {
    self.thread->unknown = 0;
    return perform(c, WAIT_ALL, 0, 0);
}

WRAP_BOTH(Buffer_detach, 2, detach)

WRAP_HOT(Isend, 7, isend, .comm = 6, .request = 7)
WRAP_HOT(Irecv, 7, irecv, .comm = 6, .request = 7)
WRAP_LARGE(Isend, 7, isend, .comm = 6, .request = 7)
WRAP_LARGE(Irecv, 7, irecv, .comm = 6, .request = 7)

#define PERSISTENT(Name, kind, flags)                                                              \
    WRAP_BOTH(Name, 7, make_persistent, .comm = 6, .request = 7, .variant = kind, .op_flags = flags)
#define SEND_MODE(Blocking, Immediate, flags)                                                      \
    WRAP_BOTH(Immediate, 7, isend, .comm = 6, .request = 7, .op_flags = flags)                     \
    PERSISTENT(Blocking##_init, OP_SEND, flags)

SEND_MODE(Ssend, Issend, OP_SYNCHRONOUS)
SEND_MODE(Bsend, Ibsend, OP_BUFFERED)
SEND_MODE(Rsend, Irsend, 0)
PERSISTENT(Send_init, OP_SEND, 0)
PERSISTENT(Recv_init, OP_RECV, 0)
WRAP(Start, 1, start_persistent, .request = 1)
WRAP(Startall, 2, start_persistent, .count = 1, .request = 2)

WRAP_BOTH(Sendrecv, 12, sendrecv, .comm = 11, .status = 12)
WRAP_BOTH(Sendrecv_replace, 9, sendrecv, .comm = 8, .status = 9, .variant = REPLACES)
WRAP_BOTH(Isendrecv, 12, isendrecv, .comm = 11, .request = 12)
WRAP_BOTH(Isendrecv_replace, 9, isendrecv, .comm = 8, .request = 9, .variant = REPLACES)

WRAP(Probe, 4, probe, .comm = 3, .status = 4)
WRAP(Mprobe, 5, probe, .comm = 3, .status = 5, .variant = MATCHES)
WRAP(Iprobe, 5, iprobe, .comm = 3, .flag = 4, .status = 5)
WRAP(Improbe, 6, iprobe, .comm = 3, .flag = 4, .status = 6, .variant = MATCHES)
WRAP_BOTH(Mrecv, 5, receive_matched, .status = 5)
WRAP_BOTH(Imrecv, 5, receive_matched, .request = 5)
