// The calls that complete, cancel or free requests.
#include "mpi_ops.h"
#include <stdlib.h>

// A variant is one of the first three, and TESTS if the call does not block.
enum { EVERY, ONE, SOME, HOW_MANY = 3, TESTS = 4 };

enum { ON_STACK = 64, NO_REQUEST = 0, UNTRACKED = UINT16_MAX };

// The requests of one call, as they were before MPI overwrote their handles.
struct batch {
    int count;
    uint16_t *ops;
    word statuses;
    bool needs_statuses;
};

HOT bool is_tracked(uint16_t op) {
    return op != NO_REQUEST && op != UNTRACKED;
}

HOT uint32_t claim_all(struct batch *batch, word requests, uint64_t sequence) {
    uint32_t unknown = 0;
    for (int i = 0; i < batch->count; i++) {
        word handle = handle_at(requests, i);
        uint16_t op = NO_REQUEST;
        if (is_finished_request(handle)) {
            op = UNTRACKED;
        } else if (handle != abi.request_null && !(op = op_claim(handle))) {
            op = UNTRACKED;
            unknown++;
        } else if (op) {
            const struct envelope *e = &op_at(op)->envelope;
            batch->needs_statuses |=
                (e->kind == OP_RECV && is_wildcard(e)) || (e->flags & OP_CANCELLED);
            op_await(op, sequence);
        }
        batch->ops[i] = op;
    }
    return unknown;
}

static void discard(uint16_t op) {
    if (op_privates[op - 1].sibling)
        op_remove(op_privates[op - 1].sibling);
    op_remove(op);
}

// Settles the request at an index, whose status is the nth. It returns whether it was active.
static int settle(struct batch *batch, int index, int nth) {
    if (index < 0 || index >= batch->count)
        return 0;
    uint16_t op = batch->ops[index];
    if (!is_tracked(op))
        return op == UNTRACKED;
    struct envelope *e = &op_at(op)->envelope;
    if (e->flags & OP_INACTIVE)
        return 0;
    word status = batch->statuses + (word)nth * (word)abi.status_size;
    int cancelled = 0;
    if (unlikely(e->flags & OP_CANCELLED) && batch->needs_statuses)
        abi.Test_cancelled((void *)status, &cancelled);
    if (e->kind == OP_RECV && !cancelled)
        ledger_receive(e, status);
    else if (e->kind == OP_SEND && cancelled)
        ledger_add(e->comm, e->peer, e->tag, DIRECTION_SENT, -1, op_at(op)->site);
    int communicated = e->peer != PEER_NONE || e->kind >= OP_COLLECTIVE;
    if (e->flags & OP_PERSISTENT) {
        e->flags |= OP_INACTIVE;
    } else {
        discard(op);
        batch->ops[index] = NO_REQUEST;
    }
    return communicated && !cancelled;
}

HOT int settle_all(const struct call *c, struct batch *batch) {
    int completed = 0;
    if (c->shape->flag && !*(int *)c->a[c->shape->flag])
        return 0;
    switch (c->shape->variant & HOW_MANY) {
    case EVERY:
        for (int i = 0; i < batch->count; i++)
            completed += settle(batch, i, i);
        break;
    case ONE:
        completed = settle(batch, *(int *)c->a[c->shape->result], 0);
        break;
    case SOME:
        for (int i = 0; i < *(int *)c->a[c->shape->result]; i++)
            completed += settle(batch, ((int *)c->a[c->shape->result + 1])[i], i);
        break;
    }
    return completed;
}

HOT int complete_batch(struct call *c, struct batch *batch, void *spare_statuses) {
    struct thread *t = self.thread;
    const bool tests = c->shape->variant & TESTS;
    word requests = c->a[c->shape->request], *statuses = &c->a[c->shape->status];
    if (tests)
        enter_poll(c);
    uint32_t unknown = claim_all(batch, requests, t->sequence + !tests);
    if (batch->needs_statuses && *statuses == abi.status_ignore)
        *statuses = (word)spare_statuses;
    batch->statuses = *statuses;
    if (unknown || !tests)
        t->unknown = unknown;
    if (!tests)
        enter(c, (c->shape->variant & HOW_MANY) == EVERY ? WAIT_ALL : WAIT_ANY, 0);
    int result = forward(c);
    if (!tests)
        leave(result, 0);
    int completed = likely(result == 0) ? settle_all(c, batch) : 0;
    if (tests)
        leave_poll(result, completed > 0, 0);
    if (t->mode == WAIT_OUTSIDE)
        t->unknown = 0;
    t->completed += (uint64_t)completed;
    for (int i = 0; i < batch->count; i++) {
        if (!is_tracked(batch->ops[i]))
            continue;
        if (unlikely(result != 0) && handle_at(requests, i) == abi.request_null)
            discard(batch->ops[i]);
        else
            op_let_go(batch->ops[i]);
    }
    return result;
}

static int complete_many(struct call *c, int count) {
    struct status *statuses = malloc((size_t)count * (sizeof *statuses + sizeof(uint16_t)));
    if (!statuses) {
        ATOMIC_ADD(SUMMARY.lost.ops, 1);
        return perform(c, WAIT_UNMODELLED, 0, 1);
    }
    struct batch batch = {.count = count, .ops = (uint16_t *)(statuses + count)};
    int result = complete_batch(c, &batch, statuses);
    free(statuses);
    return result;
}

HOT int complete(struct call *c) {
    int count = c->shape->count ? (int)c->a[c->shape->count] : 1;
    if (unlikely(count <= 0 || !c->a[c->shape->request]))
        return forward(c);
    if (unlikely(count > ON_STACK))
        return complete_many(c, count);
    uint16_t ops[ON_STACK];
    struct status statuses[ON_STACK];
    struct batch batch = {.count = count, .ops = ops};
    return complete_batch(c, &batch, statuses);
}

// It polls as MPI_Test does, and leaves the request for a later call to complete.
static int get_status(struct call *c) {
    enter_poll(c);
    uint16_t op = op_claim(handle_of(c->a[1]));
    op_await(op, self.thread->sequence);
    if (op)
        op_let_go(op);
    int result = forward(c);
    leave_poll(result, result == 0 && *(int *)c->a[2], 0);
    return result;
}

static int cancel(struct call *c) {
    word handle = c->a[1] ? handle_at(c->a[1], 0) : abi.request_null;
    uint16_t op = op_claim(handle);
    if (op) {
        op_at(op)->envelope.flags |= OP_CANCELLED;
        op_let_go(op);
    } else if (mpi_concurrent && handle != abi.request_null && !is_finished_request(handle)) {
        // Another thread waits for it, and will take it for a message.
        ATOMIC_ADD(SUMMARY.lost.messages, 1);
    }
    return perform(c, WAIT_UNMODELLED, 0, 0);
}

// A receive that is freed while active still takes a message, unseen.
static int free_request(struct call *c) {
    uint16_t op = c->a[1] ? op_claim(handle_at(c->a[1], 0)) : 0;
    if (op) {
        const struct envelope *e = &op_at(op)->envelope;
        bool active = !(e->flags & OP_INACTIVE);
        if (active && ((e->flags & OP_CANCELLED) || (e->kind == OP_RECV && is_wildcard(e))))
            ATOMIC_ADD(SUMMARY.lost.messages, 1);
        else if (active && e->kind == OP_RECV)
            ledger_receive(e, 0);
        discard(op);
    }
    return perform(c, WAIT_UNMODELLED, 0, 0);
}

#define MANY .count = 1, .request = 2

WRAP_HOT(Wait, 2, complete, .request = 1, .status = 2, .variant = EVERY)
WRAP(Waitall, 3, complete, MANY, .status = 3, .variant = EVERY)
WRAP(Waitany, 4, complete, MANY, .result = 3, .status = 4, .variant = ONE)
WRAP(Waitsome, 5, complete, MANY, .result = 3, .status = 5, .variant = SOME)
WRAP_HOT(Test, 3, complete, .request = 1, .flag = 2, .status = 3, .variant = EVERY | TESTS)
WRAP(Testall, 4, complete, MANY, .flag = 3, .status = 4, .variant = EVERY | TESTS)
WRAP(Testany, 5, complete, MANY, .result = 3, .flag = 4, .status = 5, .variant = ONE | TESTS)
WRAP(Testsome, 5, complete, MANY, .result = 3, .status = 5, .variant = SOME | TESTS)
WRAP(Request_get_status, 3, get_status)
WRAP(Cancel, 1, cancel)
WRAP(Request_free, 1, free_request)
