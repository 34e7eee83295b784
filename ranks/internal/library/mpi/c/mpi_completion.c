// The calls that complete, cancel or free requests.
#include "mpi_ops.h"
#include <stdlib.h>
#include <string.h>

// A variant is one of the first three, and TESTS if the call does not block.
enum { EVERY, ONE, SOME, HOW_MANY = 3, TESTS = 4 };

enum { ON_STACK = 64, REMEMBERED = 8, NO_REQUEST = 0, UNTRACKED = UINT16_MAX };

// The requests of one call, as they were before MPI overwrote their handles.
struct batch {
    int count;
    uint16_t *ops;
    word statuses;
    bool needs_statuses;
};

// The latest poll that found nothing. Its operations are marked as awaited already, so the same
// poll again has nothing to look up. It is not used where threads call MPI at once.
static struct {
    uint64_t sequence;
    const struct entry *entry;
    int count;
    bool needs_statuses;
    uint16_t ops[REMEMBERED];
    size_t words; // of `handles`, in which each has one or two
    uint32_t handles[2 * REMEMBERED];
} vain;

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

HOT int count_of(const struct call *c) {
    return c->shape->count ? (int)c->a[c->shape->count] : 1;
}

HOT bool found_nothing(const struct call *c) {
    return !*(int *)c->a[c->shape->flag ? c->shape->flag : c->shape->result];
}

HOT void provide_statuses(struct call *c, struct batch *batch, void *spare) {
    word *statuses = &c->a[c->shape->status];
    if (batch->needs_statuses && *statuses == abi.status_ignore)
        *statuses = (word)spare;
    batch->statuses = *statuses;
}

HOT int conclude(const struct call *c, struct batch *batch, int result) {
    struct thread *t = self.thread;
    const bool tests = c->shape->variant & TESTS;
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
        if (unlikely(result != 0) && handle_at(c->a[c->shape->request], i) == abi.request_null)
            discard(batch->ops[i]);
        else
            op_let_go(batch->ops[i]);
    }
    return result;
}

static void remember(const struct call *c, const struct batch *batch, uint64_t sequence) {
    size_t size = batch->count * handle_size();
    vain.entry = c->entry;
    vain.sequence = sequence;
    vain.count = batch->count;
    vain.needs_statuses = batch->needs_statuses;
    vain.words = size / sizeof *vain.handles;
    memcpy(vain.handles, (void *)c->a[c->shape->request], size);
    memcpy(vain.ops, batch->ops, batch->count * sizeof *vain.ops);
    op_poller = self.thread;
}

HOT int complete_batch(struct call *c, struct batch *batch, void *spare_statuses) {
    struct thread *t = self.thread;
    const bool tests = c->shape->variant & TESTS;
    word requests = c->a[c->shape->request];
    if (tests)
        enter_poll(c);
    uint64_t sequence = t->sequence + !tests;
    uint32_t unknown = claim_all(batch, requests, sequence);
    provide_statuses(c, batch, spare_statuses);
    if (unknown || !tests)
        t->unknown = unknown;
    if (!tests)
        enter(c, (c->shape->variant & HOW_MANY) == EVERY ? WAIT_ALL : WAIT_ANY, 0);
    int result = forward(c);
    if (tests && !mpi_concurrent && batch->count <= REMEMBERED && result == 0 && found_nothing(c))
        remember(c, batch, sequence);
    return conclude(c, batch, result);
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

// The long list that MPI_Waitany was last given. A loop at most refills the entries that it has
// been handed, so only those are looked up again. It is not used where threads call MPI at once.
static struct {
    int count;
    uint32_t mark;
    bool in_use; // a callback may wait too
    char *handles;
    uint16_t *ops;
} drained;

// Looks up the entries that differ from the last call's. It fails if one of those was pending.
static bool refill(word requests, size_t size, bool fresh) {
    enum { STRETCH = 256 };
    for (int from = 0, to; from < drained.count; from = to) {
        char *known = drained.handles + from * size, *given = (char *)requests + from * size;
        to = from + STRETCH < drained.count ? from + STRETCH : drained.count;
        if (!fresh && memcmp(known, given, (to - from) * size) == 0)
            continue;
        for (int i = from; i < to; i++) {
            struct batch one = {.count = 1, .ops = &drained.ops[i]};
            if (!fresh && handle_at(requests, i) == handle_at((word)drained.handles, i))
                continue;
            if (is_tracked(*one.ops) || claim_all(&one, requests + i * size, drained.mark))
                return false;
            if (is_tracked(*one.ops))
                op_let_go(*one.ops);
        }
        memcpy(known, given, (to - from) * size);
    }
    return true;
}

static int drain(struct call *c, int count) {
    struct thread *t = self.thread;
    const word requests = c->a[c->shape->request];
    const size_t size = handle_size();
    if (op_drainer != t || drained.count != count || !refill(requests, size, false)) {
        free(drained.handles);
        drained.handles = calloc((size_t)count, size + sizeof(uint16_t));
        drained.ops = (uint16_t *)((word)drained.handles + count * size);
        drained.count = count;
        drained.mark = (uint32_t)t->sequence + 1;
        if (!drained.handles || !refill(requests, size, true)) {
            op_drainer = NULL;
            return complete_many(c, count);
        }
    }
    struct status spare;
    struct batch batch = {.count = count, .ops = drained.ops, .needs_statuses = true};
    provide_statuses(c, &batch, &spare);
    op_drainer = t;
    t->unknown = 0;
    t->inherited = drained.mark;
    t->inheritor = (uint32_t)t->sequence + 1;
    enter(c, WAIT_ANY, 0);
    drained.in_use = true;
    int result = forward(c), taken = result == 0 ? *(int *)c->a[c->shape->result] : -1;
    drained.in_use = false;
    if (unlikely(result != 0)) {
        op_drainer = NULL;
        return conclude(c, &batch, result);
    }
    leave(result, 0);
    t->completed += (uint64_t)settle(&batch, taken, 0);
    if (taken >= 0 && taken < count)
        memcpy(drained.handles + taken * size, (char *)requests + taken * size, size);
    return result;
}

HOT int complete(struct call *c) {
    int count = count_of(c);
    if (unlikely(count <= 0 || !c->a[c->shape->request]))
        return forward(c);
    if (unlikely(count > ON_STACK))
        return c->shape->variant == ONE && !mpi_concurrent && !drained.in_use
                   ? drain(c, count)
                   : complete_many(c, count);
    uint16_t ops[ON_STACK];
    struct status statuses[ON_STACK];
    struct batch batch = {.count = count, .ops = ops};
    return complete_batch(c, &batch, statuses);
}

HOT bool repeats_vain_poll(const struct call *c) {
    word requests = c->a[c->shape->request];
    // The sequence has not moved on, so the thread has done nothing but poll since.
    if (op_poller != self.thread || vain.sequence != self.thread->sequence ||
        vain.count != count_of(c) || !requests)
        return false;
    for (size_t i = vain.words; i-- > 0;)
        if (vain.handles[i] != ((const uint32_t *)requests)[i])
            return false;
    return true;
}

// What a repeated poll needs once it has found something. A callback may poll too, so `ops` is a
// copy. It is kept in memory, which spares the wrapper the saving of registers.
struct repeated {
    word a[6];
    uint16_t ops[REMEMBERED];
    bool needs_statuses;
};

static __attribute__((noinline)) int conclude_poll(struct entry *entry, const struct shape *shape,
                                                   struct repeated *poll, int result) {
    struct call c = {entry, shape, 0, poll->a};
    struct batch batch = {count_of(&c), poll->ops, poll->a[shape->status], poll->needs_statuses};
    op_poller = NULL;
    return conclude(&c, &batch, result);
}

#define KEEP_ARGUMENT(n) poll.a[n] = c->a[n]

// The thread is in its run of polls already, and this one's site is noted.
HOT int poll_again(struct call *c) {
    struct repeated poll;
    LIST_5(KEEP_ARGUMENT);
    memcpy(poll.ops, vain.ops, sizeof poll.ops);
    poll.needs_statuses = vain.needs_statuses;
    __asm__ volatile("" : "+m"(poll));
    self.inside = true;
    int result = forward(c);
    if (unlikely(result != 0 || !found_nothing(&(struct call){.shape = c->shape, .a = poll.a})))
        return conclude_poll(c->entry, c->shape, &poll, result);
    leave_poll(0, false, 0);
    return 0;
}

HOT int poll_requests(struct call *c) {
    if (!repeats_vain_poll(c))
        return complete(c);
    struct status statuses[REMEMBERED];
    provide_statuses(c, &(struct batch){.needs_statuses = vain.needs_statuses}, statuses);
    enter_poll(c);
    return poll_again(c);
}

// Whether it is the latest poll once more, from the same place, with nothing else to see to.
HOT bool is_routine_poll(const struct call *c) {
    const struct thread *t = self.thread;
    return t && vain.entry == c->entry && t->site == c->site && !self.inside &&
           !(PEEK(probe_core.tables.gate.kinds) & GATE_CALL) && repeats_vain_poll(c) &&
           (!vain.needs_statuses || c->a[c->shape->status] != abi.status_ignore);
}

// Programs poll in their innermost loops, as hpcc does for each word that it updates.
#define POLL_WRAPPER(symbol, n, shape)                                                             \
    static struct entry entry_##symbol = {#symbol, NULL, 0};                                       \
    static __attribute__((noinline)) int in_full_##symbol(LIST_##n(PARAMETER), word site) {        \
        word a[8] = {0, LIST_##n(ARGUMENT)};                                                       \
        return dispatch(&entry_##symbol, &shape, site, a, poll_requests);                          \
    }                                                                                              \
    EXPORT int symbol(LIST_##n(PARAMETER)) {                                                       \
        struct call c = {&entry_##symbol, &shape, CALLER, (word[8]){0, LIST_##n(ARGUMENT)}};       \
        return likely(is_routine_poll(&c)) ? poll_again(&c)                                        \
                                           : in_full_##symbol(LIST_##n(ARGUMENT), CALLER);         \
    }

#define WRAP_POLL(Name, n, ...)                                                                    \
    static const struct shape Name##_shape = {.arguments = n, __VA_ARGS__};                        \
    POLL_WRAPPER(MPI_##Name, n, Name##_shape)                                                      \
    POLL_WRAPPER(PMPI_##Name, n, Name##_shape)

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
WRAP_POLL(Test, 3, .request = 1, .flag = 2, .status = 3, .variant = EVERY | TESTS)
WRAP_POLL(Testall, 4, MANY, .flag = 3, .status = 4, .variant = EVERY | TESTS)
WRAP_POLL(Testany, 5, MANY, .result = 3, .flag = 4, .status = 5, .variant = ONE | TESTS)
WRAP_POLL(Testsome, 5, MANY, .result = 3, .status = 5, .variant = SOME | TESTS)
WRAP(Request_get_status, 3, get_status)
WRAP(Cancel, 1, cancel)
WRAP(Request_free, 1, free_request)
