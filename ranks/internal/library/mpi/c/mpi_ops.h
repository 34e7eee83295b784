// The table of pending operations, and the index that finds them by request handle.
#pragma once
#include "mpi_comms.h"

#pragma GCC visibility push(hidden)

// What the reader need not see of an operation.
struct op_private {
    word handle;
    uint16_t position; // in the index, plus one
    uint16_t sibling;  // the other half of an MPI_Isendrecv
    bool claimed;      // a call that may complete it is under way
};

extern struct op_private op_privates[MAX_OPS];

// The thread that last claimed operations, if it only polled them in vain. A claim resets it.
extern struct thread *op_poller;
// The same for a thread that has taken one of a long list, with MPI_Waitany.
extern struct thread *op_drainer;

HOT struct op *op_at(uint16_t op) {
    return &TABLES.ops[op - 1];
}

// Enters an operation. It returns 0 if there is no room.
uint16_t op_add(const struct call *c, struct envelope envelope);
void op_remove(uint16_t op);
void op_restart(const struct call *c, uint16_t op);

// Enters the operation of a call that returned a request, unless it is over already.
uint16_t op_add_request(const struct call *c, struct envelope envelope);
uint16_t op_add_handle(const struct call *c, struct envelope envelope, word handle);

// Finds a request's operation, and keeps other lookups off it until it is removed or let go. MPI
// may give the handle to another thread as soon as it completes the request.
uint16_t op_claim(word handle);

HOT void op_let_go(uint16_t op) {
    RELEASE(op_privates[op - 1].claimed, false);
}

// Marks an operation as awaited by the call that has this sequence number.
HOT void op_await(uint16_t op, uint64_t sequence) {
    for (; op; op = op_privates[op - 1].sibling) {
        op_at(op)->waiter = thread_number(self.thread);
        op_at(op)->waiter_sequence = (uint32_t)sequence;
    }
}

HOT bool is_finished_request(word handle) {
    return (handle & abi.finished_mask) == abi.finished;
}

#pragma GCC visibility pop
