// What all point-to-point calls share. A send counts in the ledger from its start, and a receive
// when it is over.
#pragma once
#include "mpi_ops.h"

// Describes one direction of a call. The tag follows the peer in every call's arguments.
HOT struct envelope describe(const struct call *c, enum op_kind kind, int count, int peer) {
    return (struct envelope){
        .kind = kind,
        .flags = c->shape->op_flags,
        .comm = comm_find(handle_of(c->a[c->shape->comm])),
        .peer = peer_of(c->a[peer]),
        .tag = (int)c->a[peer + 1] == abi.any_tag ? TAG_ANY : (int)c->a[peer + 1],
        .bytes = count ? bytes_of(c, count, count + 1) : 0,
    };
}

// A wildcard receive cannot be counted without a status, even if the program wants none.
HOT word status_for(struct call *c, const struct envelope *e, struct status *spare) {
    word *status = &c->a[c->shape->status];
    if (is_wildcard(e) && *status == abi.status_ignore)
        *status = (word)spare;
    return *status;
}

// Waits for a message, with own[index] the last of the call's operations.
HOT int await_message(struct call *c, struct envelope e, int index, bool consumes) {
    struct status spare;
    word status = status_for(c, &e, &spare);
    set_envelope(&self.thread->own[index], &e);
    bool communicates = e.peer != PEER_NONE || (index > 0 && self.thread->own[0].peer >= 0);
    int result = perform(c, WAIT_ALL, index + 1, consumes && communicates);
    if (likely(result == 0) && consumes)
        ledger_receive(&e, status);
    return result;
}
